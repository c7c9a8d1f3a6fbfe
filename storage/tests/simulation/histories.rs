//! Whole histories of a queue, checked against the model.

use fastrand::Rng;

use crate::disk::{Fault, Lie};
use crate::world::Action::{self, *};
use crate::world::World;
use crate::{OnFailure, for_each_seed};

/// Fills several files, drains them, and recovers both with and without a backlog.
#[rustfmt::skip]
const WORKLOAD: &[Action] = &[
    Append, Append, Send, Append, Wait, Append, Send, Ack, SaveCursors, AppendSingles, Append, Seal,
    Send, Reject, Ack, Append, Crash(Fault::Kill),
    Send, Append, Send, Reject, Reconnect, Append, Seal, Send, Send, Ack, Ack, Crash(Fault::PowerCut),
    RetryDeadLetters, Send, Send, Send, Ack, Ack, Ack, Send, Send, Send, Send, Ack, Ack, Ack, Ack, Tidy,
    SaveCursors, Crash(Fault::Kill),
    Append, Append, Send, Ack,
];

/// Runs the workload with `fault` at each of its I/O steps in turn. Every other time, power is
/// also cut during the recovery. Returns how many I/O calls a power cut interrupted.
fn sweep(seed: u64, fault: Fault) -> usize {
    let mut power_cuts = 0;
    for step in 1.. {
        let _note = OnFailure(format!("{fault:?} at step {step}"));
        let mut world = World::new(seed);
        let disk = world.host.disk.clone();
        disk.state().plan.insert(step, fault);
        let mut rng = Rng::with_seed(seed << 32 | step);
        if rng.bool() {
            disk.state()
                .plan
                .insert(step + rng.u64(1..30), Fault::PowerCut);
        }
        WORKLOAD.iter().for_each(|&action| world.act(action));
        world.finish();
        if disk.state().struck.is_empty() {
            assert!(step > 50, "the workload has only {step} steps");
            break;
        }
        power_cuts += disk.power_cuts();
    }
    power_cuts
}

#[test]
fn a_power_cut_at_any_step_loses_nothing() {
    let mut power_cuts = 0;
    for_each_seed(8, |seed| power_cuts += sweep(seed, Fault::PowerCut));
    println!("{power_cuts} power cuts in the sweep");
}

#[test]
fn a_kill_or_an_error_at_any_step_loses_nothing() {
    for_each_seed(4, |seed| {
        for fault in [Fault::Kill, Fault::Io, Fault::NoSpace] {
            sweep(seed, fault);
        }
    });
}

fn random_action(rng: &mut Rng, drops: bool) -> Action {
    match rng.u8(..100) {
        0..25 => Append,
        25..29 => AppendSingles,
        29..35 => Wait,
        35..38 => Seal,
        38..58 => Send,
        58..76 => Ack,
        76..80 => Reject,
        80..82 => Reconnect,
        82..87 => SaveCursors,
        87..91 => Tidy,
        91..94 => RetryDeadLetters,
        94 => ToggleFullDisk,
        95..97 if drops => DropOldest,
        97 => Crash(Fault::PowerCut),
        _ => Crash(Fault::Kill),
    }
}

#[test]
fn random_histories_of_faults_keep_every_guarantee() {
    let mut power_cuts = 0;
    for_each_seed(600, |seed| {
        let mut rng = Rng::with_seed(!seed);
        let mut world = World::new(seed);
        let faults = [Fault::PowerCut, Fault::Kill, Fault::Io, Fault::NoSpace];
        let faults = &faults[..rng.usize(1..=4)];
        // Faults come in bursts, so that they also strike while an earlier one is being handled.
        let mut step = 0;
        while step < 3000 {
            step += if rng.bool() {
                rng.u64(1..4)
            } else {
                rng.u64(1..150)
            };
            world
                .host
                .disk
                .state()
                .plan
                .insert(step, *rng.choice(faults).unwrap());
        }
        let drops = rng.u8(..4) == 0;
        for _ in 0..rng.usize(20..200) {
            world.act(random_action(&mut rng, drops));
        }
        world.finish();
        power_cuts += world.host.disk.power_cuts();
    });
    println!("{power_cuts} power cuts in random histories");
}

fn run_with(lie: Option<Lie>, actions: &[Action]) {
    for seed in 0..20 {
        let mut world = World::new(seed);
        world.host.disk.state().lie = lie;
        actions.iter().for_each(|&action| world.act(action));
        world.finish();
    }
}

#[test]
#[should_panic(expected = "lost")]
fn the_checks_notice_a_missing_data_sync() {
    run_with(Some(Lie::DataSync), &[Append, Append]);
}

#[test]
#[should_panic(expected = "lost")]
fn the_checks_notice_a_missing_folder_sync() {
    run_with(Some(Lie::FolderSync), &[Append, Append]);
}

#[test]
#[should_panic(expected = "lost")]
fn the_checks_notice_a_release_before_the_ack() {
    run_with(None, &[Append, Seal, Send, ReleaseUnacked, SaveCursors]);
}
