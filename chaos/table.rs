//! The results, a column for each broker.

use crate::faults::{Strike, Trouble};
use crate::run::{Delivery, Outcome};
use crate::setting::PUBLISHERS;

pub fn print(seed: u64, outcomes: &[Outcome]) {
    let row = |label: &str, cell: &dyn Fn(&Outcome) -> String| {
        let cells: Vec<_> = outcomes
            .iter()
            .map(|outcome| format!("{:>10}", cell(outcome)))
            .collect();
        println!("{label:<36}{}", cells.concat());
    };
    let count = |label: &str, cell: &dyn Fn(&Outcome) -> usize| {
        row(&format!("  {label}"), &|outcome| cell(outcome).to_string());
    };

    println!();
    row(
        &format!("seed {seed}, setting {:?}", outcomes[0].setting),
        &|outcome| outcome.broker.to_owned(),
    );
    count("seconds", &|outcome| outcome.elapsed.as_secs() as usize);
    count("SIGKILLs in all", &Outcome::kills);
    for (strike, label) in Strike::ALL {
        count(label, &|outcome| occurrences(&outcome.strikes, strike));
    }
    for (trouble, label) in Trouble::ALL {
        count(label, &|outcome| occurrences(&outcome.troubles, trouble));
    }
    for (index, publisher) in PUBLISHERS.iter().enumerate() {
        println!("points, {publisher}");
        let points = |label: &str, cell: fn(&Delivery) -> usize| {
            count(label, &|outcome| cell(&outcome.deliveries[index]));
        };
        points("acknowledged", |it| it.report.acknowledged);
        points("arrived", |it| it.report.arrived);
        points("duplicates, under the same id", |it| it.report.duplicates);
        points("in a block with a flipped byte", |it| it.destroyed.len());
        points("LOST", |it| it.report.lost);
        points("ALTERED", |it| it.report.altered);
        points("OUT OF ORDER", |it| it.report.out_of_order);
        points("WRONG ID", |it| it.report.bad_ids);
        points("DEAD OR DROPPED", |it| it.given_up as usize);
    }
    row("result", &|outcome| {
        if outcome.passed() { "pass" } else { "FAIL" }.to_owned()
    });
}

fn occurrences<T: PartialEq>(all: &[T], wanted: T) -> usize {
    all.iter().filter(|each| **each == wanted).count()
}
