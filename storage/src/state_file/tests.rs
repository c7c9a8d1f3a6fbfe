use std::fs;

use super::kinds::{FILE_WRITE, INPUT_TOPICS, REPLAY, ROSTER};
use super::{Body, Problem, StateFile};
use crate::os_disk::OsDisk;

fn problem_of(file: &StateFile, bytes: &[u8]) -> Option<String> {
    fs::write(file.path(), bytes).unwrap();
    match file.read_body(&OsDisk).err()?.problem {
        Problem::Damaged(cause) => Some(cause),
        Problem::Unreadable(error) => panic!("{error}"),
    }
}

#[test]
fn no_flipped_bit_or_cut_gives_another_body() {
    let dir = tempfile::tempdir().unwrap();
    for kind in [&ROSTER, &INPUT_TOPICS, &FILE_WRITE] {
        let file = StateFile::new(kind, dir.path());
        assert!(file.read::<Vec<String>>(&OsDisk).unwrap().is_none());
        file.write(&OsDisk, &["sdp"]).unwrap();
        let (sound, body) = (
            fs::read(file.path()).unwrap(),
            file.read_body(&OsDisk).unwrap(),
        );
        assert_eq!(file.read(&OsDisk).unwrap(), Some(["sdp".to_owned()]));
        for length in 1..sound.len() {
            assert!(
                problem_of(&file, &sound[..length]).is_some(),
                "cut to {length}"
            );
        }
        for bit in 0..sound.len() * 8 {
            let mut flipped = sound.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            // The checksum's hex digits may be in either case.
            let is_caught = problem_of(&file, &flipped).is_some();
            assert!(
                is_caught || file.read_body(&OsDisk).unwrap() == body,
                "bit {bit}"
            );
        }
    }
}

#[test]
fn a_file_without_a_header_is_version_0_if_it_has_the_form_of_its_kind() {
    let dir = tempfile::tempdir().unwrap();
    let note = [&[7; 104][..], &crc32fast::hash(&[7; 104]).to_le_bytes()].concat();
    for (kind, old) in [
        (&REPLAY, &b"{\"id\":1}"[..]),
        (&INPUT_TOPICS, b"sdp\nout\n"),
        (&FILE_WRITE, &note),
    ] {
        let file = StateFile::new(kind, dir.path());
        assert!(problem_of(&file, &old[..old.len() - 1]).is_some());
        assert_eq!(problem_of(&file, old), None);
        let bytes = old.to_vec();
        assert_eq!(
            file.read_body(&OsDisk).unwrap(),
            Some(Body { version: 0, bytes })
        );
    }
}

#[test]
fn a_file_of_another_kind_or_a_newer_version_is_not_used() {
    let dir = tempfile::tempdir().unwrap();
    let [roster, replay] = [&ROSTER, &REPLAY].map(|kind| StateFile::new(kind, dir.path()));
    assert!(
        problem_of(&roster, &replay.encode(b"{}"))
            .unwrap()
            .contains("another kind")
    );
    let newer = format!(
        "sdp-state roster 2 2 {:08x}\n{{}}",
        super::checksum(2, b"{}")
    );
    assert!(
        problem_of(&roster, newer.as_bytes())
            .unwrap()
            .contains("newer")
    );
}
