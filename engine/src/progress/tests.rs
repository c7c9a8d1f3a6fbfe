use sdp_storage::{Cursor, Position, Record, Stream};

use super::{Part, Point, Progress};

const STREAM: Stream = Stream { run: 1, lane: 0 };

fn position(index: u64) -> Position {
    Position {
        index,
        ..Position::default()
    }
}

fn covered(progress: &Progress) -> Vec<u64> {
    let point = |number| Point {
        record: Record {
            meta: &[],
            value: b"{}",
        },
        position: position(number),
        stream: STREAM,
        number,
        is_single: false,
    };
    let is_covered = |number: &u64| progress.covers(&point(*number), &mut Vec::new());
    (0..12).filter(is_covered).collect()
}

/// Two outages, after each of which some new points have gone ahead.
fn split_twice() -> Progress {
    let mut progress = Progress::at(Cursor::at(position(1)));
    progress.split_at(position(3));
    (progress.of_part_mut(Part::Live)).advance(&Cursor::at(position(5)));
    progress.split_at(position(7));
    (progress.of_part_mut(Part::Live)).advance(&Cursor::at(position(8)));
    (progress.of_part_mut(Part::Live)).add_points(STREAM, 10..=10, position(10));
    progress
}

#[test]
fn what_went_ahead_covers_nothing_of_the_backlog() {
    let progress = split_twice();
    assert_eq!(covered(&progress), [0, 3, 4, 7, 10]);
    assert_eq!(progress.fresh_floor(), Some(position(8)));
    assert_eq!(progress.reach(), position(10));
}

#[test]
fn the_cursor_jumps_over_what_went_ahead_when_it_reaches_a_split() {
    let mut progress = split_twice();
    progress.advance(&Cursor::at(position(3)));
    assert_eq!(
        (progress.cursor.floor(), progress.split()),
        (position(5), Some(position(7)))
    );
    progress.advance(&Cursor::at(position(7)));
    assert_eq!(
        (progress.cursor.floor(), progress.split()),
        (position(8), None)
    );
    assert_eq!(covered(&progress), [0, 1, 2, 3, 4, 5, 6, 7, 10]);
}

#[test]
fn splits_are_saved_and_a_changed_byte_is_noticed() {
    let progress = split_twice();
    let mut saved = progress.encode_untied();
    assert_eq!(Progress::decode_untied(&saved), Some(progress));
    saved[4] ^= 1;
    assert_eq!(Progress::decode_untied(&saved), None);
}

#[test]
fn a_run_of_points_takes_in_those_that_were_done_before_it() {
    let mut progress = Progress::default();
    progress.add_points(STREAM, 4..=4, position(4));
    progress.add_points(STREAM, 6..=8, position(8));
    progress.add_points(STREAM, 2..=6, position(6));
    assert_eq!(covered(&progress), [2, 3, 4, 5, 6, 7, 8]);
}
