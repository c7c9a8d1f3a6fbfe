//! Several hosts in `serviceUrl`, and partitions that are added.

use std::time::Duration;

use reqwest::Method;
use sdp_harness::{Broker, Config, Forwarder, Load, Mode, Proxy, Pulsar, wait_until};

use super::{OUT, assert_delivers, assert_held, config};

fn with_hosts(config: Config, hosts: &[&Proxy]) -> Config {
    let hosts: Vec<_> = hosts
        .iter()
        .map(|host| host.address().to_string())
        .collect();
    let url = format!("client:\n  serviceUrl: pulsar://{}", hosts.join(","));
    config.publisher(OUT, &url)
}

#[test]
fn hosts_are_tried_in_turn_past_a_closed_one_and_a_silent_one() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(3);
    // Each of them answers a lookup with the address of the broker, which is another.
    let [mut closed, mut silent, mut good] = [(); 3].map(|()| Proxy::to(pulsar.proxy().address()));
    closed.set(Mode::Refuse);
    silent.set(Mode::BlackHole);
    let config = with_hosts(config(&pulsar, &topic), &[&closed, &silent, &good]);
    let config = config.publisher(OUT, "send-timeout-ms: 600000");
    assert_delivers(&config.clone().sdp("batch-lanes: 3"), &pulsar, &topic);
    assert!(silent.connections() >= 1);
    assert!(silent.connections() < good.connections());

    silent.set(Mode::Refuse);
    good.set(Mode::Refuse);
    let log = assert_held(&config, "refused");
    for host in [closed, silent, good] {
        assert!(log.contains(&host.address().to_string()), "{log}");
    }
}

#[test]
fn lanes_spread_to_partitions_that_are_added() {
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(2);
    let config = config(&pulsar, &topic).sdp("batch-lanes: 4");
    let often = "producer:\n  autoUpdatePartitionsIntervalSeconds: 1";
    let forwarder = Forwarder::run(&config.publisher(OUT, often));
    let load = Load::start(forwarder.http(), 1, 16, Duration::from_millis(100));
    wait_until("a first delivery", || {
        forwarder.status(OUT).delivered_points > 0
    });
    pulsar.topic_admin(Method::POST, &topic, "/partitions", 4.into());
    wait_until("a new partition to be used", || {
        (pulsar.read(&topic).iter()).any(|message| message.partition >= 2)
    });
    let checker = load.finish();
    forwarder.wait_drained(OUT);
    let report = checker.check(&pulsar.read(&topic));
    assert_eq!((report.lost, report.duplicates), (0, 0));
}

#[derive(Clone)]
struct Ex;
impl pulsar::Executor for Ex {
    fn spawn(&self, task: futures::future::BoxFuture<'static, ()>) -> Result<(), ()> {
        println!("TASK {}", size_of_val(&*task));
        pulsar::TokioExecutor.spawn(task)
    }
    fn spawn_blocking<F, Res>(&self, work: F) -> pulsar::executor::JoinHandle<Res>
    where
        F: FnOnce() -> Res + Send + 'static,
        Res: Send + 'static,
    {
        pulsar::TokioExecutor.spawn_blocking(work)
    }
    fn interval(&self, period: Duration) -> pulsar::executor::Interval {
        pulsar::TokioExecutor.interval(period)
    }
    fn delay(&self, d: Duration) -> pulsar::executor::Delay {
        pulsar::TokioExecutor.delay(d)
    }
    fn kind(&self) -> pulsar::executor::ExecutorKind {
        pulsar::executor::ExecutorKind::Tokio
    }
}
#[test]
fn tmp_size() {
    let mut p = Pulsar::shared();
    let topic = p.create_topic(1);
    let (url, topic, token) = (
        format!("pulsar://{}", p.proxy().address()),
        p.topic_url(&topic),
        p.token(),
    );
    std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(move || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(async {
                    let c = pulsar::Pulsar::builder(url, Ex)
                        .with_auth(pulsar::Authentication {
                            name: "token".into(),
                            data: token.into(),
                        })
                        .build()
                        .await
                        .unwrap();
                    let mut pr = c.producer().with_topic(topic).build().await.unwrap();
                    println!("FRAME {} SENDING", size_of::<pulsar::message::Message>());
                    for _ in 0..3 {
                        pr.send_non_blocking("x").await.unwrap().await.unwrap();
                    }
                    println!("DONE");
                })
        })
        .unwrap()
        .join()
        .unwrap();
}
