//! The engine among its disk, brokers and senders, through any number of its runs.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use parking_lot::Mutex;
use sdp_engine::producers::Producers;
use sdp_engine::settings::{Fallback, NewConnector, RecordFormat, Settings};
use sdp_engine::{Engine, Observer, PublisherStatus, Purpose, Queue};

use crate::broker::{Broker, Dialler};
use crate::disk::{Fault, SimulatedDisk};
use crate::executor::{Clock, Executor};
use crate::host::SimulatedHost;
use crate::ledger::Ledger;
use crate::plan::{NAMES, Plan, ms};
use crate::senders::{Habits, Sender};

pub struct Process {
    pub executor: Executor,
    pub engine: Arc<Engine>,
    producers: Arc<Producers>,
}

pub struct World {
    pub rng: Rng,
    pub plan: Rc<RefCell<Plan>>,
    pub host: Arc<SimulatedHost>,
    pub ledger: Arc<Mutex<Ledger>>,
    pub brokers: [Arc<Broker>; 2],
    pub fallbacks: [Arc<Broker>; 2],
    pub senders: Vec<Rc<RefCell<Habits>>>,
    pub process: Option<Process>,
    /// Commands that have not yet ended.
    pub commands: Rc<Cell<u32>>,
}

/// Keeps the warnings that a command gives.
#[derive(Default)]
pub struct Operator(pub Vec<String>);

impl Observer for Operator {
    fn warning(&mut self, text: &str) -> io::Result<()> {
        self.0.push(text.into());
        Ok(())
    }

    fn progress(&mut self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}

impl World {
    pub fn new(seed: u64, plan: Plan, is_verbose: bool) -> Self {
        let (clock, mut rng) = (Clock::new(), Rng::with_seed(seed));
        let ledger = Arc::new(Mutex::new(Ledger::new(clock.clone(), is_verbose)));
        let host = Arc::new(SimulatedHost {
            disk: SimulatedDisk::new(rng.u64(..)),
            clock,
            cursors: Mutex::default(),
            rng: Mutex::new(rng.fork()),
            spawned: Mutex::default(),
        });
        Self {
            brokers: [0, 1].map(|queue| Broker::new((queue, false), &ledger, &host)),
            fallbacks: [0, 1].map(|queue| Broker::new((queue, true), &ledger, &host)),
            plan: Rc::new(RefCell::new(plan)),
            senders: Vec::new(),
            process: None,
            commands: Rc::default(),
            rng,
            host,
            ledger,
        }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.process.as_ref().unwrap().engine
    }

    pub fn queue(&self, queue: usize) -> Option<Arc<Queue>> {
        self.engine().queue(NAMES[queue])
    }

    pub fn status(&self, queue: usize) -> PublisherStatus {
        self.queue(queue).unwrap().status(true)
    }

    fn settings(&self) -> Settings {
        let plan = self.plan.borrow();
        self.ledger.lock().tell(|| format!("{plan:?}"));
        let publisher = |at: usize, broker: &Arc<Broker>| {
            let (mut settings, extras) = (plan.publishers[at].clone(), plan.extras[at]);
            settings.gathering.take_if(|_| broker.is_fallback);
            let gathers = settings.gathering.is_some();
            settings.is_exactly_once =
                extras.is_exactly_once && !gathers && extras.fallback_after.is_none();
            settings.queue.retain = extras.retain;
            let dialler = Dialler {
                broker: broker.clone(),
                gathers,
                is_exactly_once: settings.is_exactly_once,
            };
            let dialler = Arc::new(dialler);
            let connector: NewConnector = Box::new(move |_| dialler.clone());
            (settings, connector)
        };
        self.ledger.lock().excuses.failing_over = plan.extras.map(|it| it.fallback_after.is_some());
        let fallback = |at: usize| {
            let (settings, connector) = publisher(at, &self.fallbacks[at]);
            Some(Fallback {
                after: plan.extras[at].fallback_after?,
                settings,
                connector,
            })
        };
        Settings {
            publishers: (0..plan.publishers.len())
                .map(|at| publisher(at, &self.brokers[at]))
                .collect(),
            fallbacks: (0..plan.publishers.len()).filter_map(fallback).collect(),
            record_format: if plan.is_avro {
                RecordFormat::Avro
            } else {
                RecordFormat::Json
            },
            avro_schema: Some(plan.avro_schema()),
            schema: None,
            sources: Vec::new(),
            fed_by_sources: Vec::new(),
            host_name: "h".into(),
        }
    }

    /// Tries again, as systemd would, until the folder can be listed.
    pub fn start(&mut self) {
        let engine = loop {
            let memory = self.plan.borrow().memory;
            match Engine::open(
                self.host.clone(),
                Path::new("/"),
                memory,
                self.settings(),
                Purpose::Deliver,
            ) {
                Ok(engine) if !self.host.is_down() => break engine,
                _ => self.after_crash(),
            }
        };
        self.process = Some(Process {
            executor: Executor::default(),
            engine,
            producers: Arc::new(Producers::new(self.rng.u64(..), 2)),
        });
        self.senders
            .clone()
            .into_iter()
            .for_each(|habits| self.spawn_sender(habits));
    }

    pub fn add_sender(&mut self, habits: Habits) {
        self.senders.push(Rc::new(RefCell::new(habits)));
        self.spawn_sender(self.senders.last().unwrap().clone());
    }

    fn spawn_sender(&mut self, habits: Rc<RefCell<Habits>>) {
        let process = self.process.as_mut().unwrap();
        let sender = Sender {
            habits,
            plan: self.plan.clone(),
            engine: process.engine.clone(),
            producers: process.producers.clone(),
            host: self.host.clone(),
            ledger: self.ledger.clone(),
            rng: self.rng.fork(),
        };
        process.executor.spawn(sender.run().boxed_local());
    }

    /// The old plan stays if the engine refuses the new one.
    pub fn reload(&mut self, change: impl FnOnce(&mut Plan)) {
        let old = self.plan.borrow().clone();
        change(&mut self.plan.borrow_mut());
        if self.engine().configure(self.settings()).is_err() {
            *self.plan.borrow_mut() = old;
            return;
        }
        for at in 0..NAMES.len() {
            let lanes = |plan: &Plan| {
                let publisher = plan.publishers.get(at);
                publisher.map(|it| (it.batching.enabled, it.batching.lanes))
            };
            let has_changed = lanes(&old) != lanes(&self.plan.borrow());
            self.ledger.lock().excuses.relanings[at] += u32::from(has_changed);
        }
    }

    /// Runs it beside all else. Its result is there once it has ended.
    pub fn command<T: 'static>(
        &mut self,
        work: impl Future<Output = T> + 'static,
    ) -> Rc<RefCell<Option<T>>> {
        let (commands, result) = (self.commands.clone(), Rc::new(RefCell::new(None)));
        commands.set(commands.get() + 1);
        let own = result.clone();
        let task = work.map(move |outcome| {
            *own.borrow_mut() = Some(outcome);
            commands.set(commands.get() - 1);
        });
        self.process
            .as_mut()
            .unwrap()
            .executor
            .spawn(task.boxed_local());
        result
    }

    pub fn run_for(&mut self, time: Duration) {
        self.run_until(time, |_| false);
    }

    /// Starts the engine again whenever it dies. Returns whether `is_done` held in time.
    pub fn run_until(&mut self, time: Duration, is_done: impl Fn(&Self) -> bool) -> bool {
        let limit = self.host.clock.elapsed() + time;
        loop {
            if self.host.is_down() {
                self.end_process();
                self.after_crash();
                self.start();
            }
            let executor = &mut self.process.as_mut().unwrap().executor;
            self.host
                .spawned
                .lock()
                .drain(..)
                .for_each(|task| executor.spawn(task));
            let is_at_limit = !executor.step(&self.host.clock, limit, &mut self.rng);
            if !self.host.is_down() && (is_at_limit || is_done(self)) {
                return is_done(self);
            }
        }
    }

    pub fn crash(&mut self, fault: Fault) {
        let mut disk = self.host.disk.state();
        disk.down = Some(fault);
        disk.struck.push(fault);
        drop(disk);
        self.run_for(Duration::ZERO);
    }

    /// A clean stop, unless a fault that was planned strikes first.
    pub fn stop(&mut self) {
        let (engine, deadline) = (self.engine().clone(), self.host.clock.now() + ms(10_000));
        let stopping = Arc::downgrade(&engine);
        let stopped = self.command(async move { engine.shutdown(deadline).await });
        let is_over = |world: &Self| {
            stopped.borrow().is_some() || !stopping.ptr_eq(&Arc::downgrade(world.engine()))
        };
        assert!(
            self.run_until(ms(10_001), is_over),
            "a stop passes its deadline"
        );
        let has_stopped = stopped.borrow().is_some();
        self.end_process();
        if !has_stopped || self.host.cursors.lock().is_failing {
            self.after_crash();
        }
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    fn end_process(&mut self) {
        self.count_drops();
        self.ledger.lock().excuses.abandoning |= self.host.is_down();
        self.process = None;
        self.host.spawned.lock().clear();
        self.commands.set(0);
        self.ledger.lock().excuses.abandoning = false;
    }

    /// Adds this run's to the ledger.
    pub fn count_drops(&self) {
        for at in 0..NAMES.len() {
            self.ledger.lock().dropped[at] += self
                .queue(at)
                .map_or(0, |it| it.metrics().dropped_points.get());
        }
    }

    fn after_crash(&mut self) {
        self.host.spawned.lock().clear();
        self.host.disk.restart();
        let (cursors, mut ledger) = (&mut *self.host.cursors.lock(), self.ledger.lock());
        if self.rng.bool() && !cursors.is_failing {
            cursors.durable = cursors.live.clone();
        }
        cursors.live = cursors.durable.clone();
        ledger.excuses.unclean = true;
        ledger.forget_acks();
        ledger.tell(|| "the process has died".into());
    }

    pub fn senders_are_done(&self) -> bool {
        (self.senders.iter())
            .all(|it| it.borrow().requests == 0 && it.borrow().unanswered.is_empty())
    }

    /// Seals what is open, and asserts that it all arrives in time.
    #[track_caller]
    pub fn drain(&mut self, time: Duration) {
        let engine = self.engine().clone();
        engine.seal();
        let drained = self.command(async move { engine.drained().await });
        let is_drained = self.run_until(time, |_| drained.borrow().is_some());
        assert!(
            is_drained,
            "the backlog does not drain: {:#?}",
            self.engine().status()
        );
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.ledger.lock().excuses.abandoning = true;
        self.host.spawned.lock().clear();
    }
}
