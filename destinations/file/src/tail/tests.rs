use std::fs;

use tempfile::TempDir;

use super::*;

const NEXT: &str = r#"{"deviceId":1,"objectId":2,"indicatorId":3,"value":"4"}"#;

struct Site(TempDir);

impl Site {
    fn with(content: &str) -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::write(site.path(), content).unwrap();
        site
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("out")
    }

    fn appending(&self) -> File {
        File::options().append(true).open(self.path()).unwrap()
    }

    fn add(&self, text: &str) {
        self.appending().write_all(text.as_bytes()).unwrap();
    }

    fn open(&self) -> Tail {
        let opened = fs::metadata(self.path()).unwrap();
        let tail = Tail::open(&self.path(), &opened, self.0.path());
        tail.unwrap().unwrap()
    }

    /// Begins a write of `lines`, of which `written` is all that reaches the file.
    fn write(&self, tail: &mut Tail, lines: &[&str], written: &str) -> Write {
        let write = tail.begin(lines, &self.appending()).unwrap();
        self.add(written);
        write
    }

    /// What precedes the first line of the next run.
    fn after_a_restart(&self) -> String {
        let note = Note::open(self.0.path(), &self.path()).unwrap();
        if let Some(mut write) = note.read() {
            write.process ^= 1;
            note.replace(&write).unwrap();
        }
        self.open().begin(&[NEXT], &self.appending()).unwrap();
        fs::read_to_string(self.path()).unwrap()
    }
}

#[test]
fn of_an_interrupted_write_damage_goes_and_every_whole_line_stays() {
    let (huge, many) = ("x".repeat(9 << 20), "{\"a\":1}\n".repeat(30_000));
    let lines = Vec::from_iter(many.lines().chain([&*huge]));
    let holes = many.replacen("{\"a\":1}", "{\0\0\0\0\0}", 2);
    for (written, kept) in [
        ("{\"a\":1}\n{\"a\":".to_owned(), "{\"a\":1}\n"),
        ("\0\0\0".into(), ""),
        (format!("{many}xx"), &many),
        (format!("{many}xx{}", "\0".repeat(9 << 20)), &many),
        (format!("{holes}x"), &many[16..]),
    ] {
        let site = Site::with("theirs\0\nand no line break");
        site.write(&mut site.open(), &lines, &written);
        let expected = format!("theirs\0\nand no line break\n{kept}");
        assert!(site.after_a_restart() == expected, "{:?}", &written[..3]);
    }
}

#[test]
fn beyond_the_note_of_a_crash_only_what_cannot_be_finished_goes() {
    for (line, beyond, kept) in [
        ("{}", "{\"a\":1}\n{\"a\":", "{\"a\":1}\n"),
        ("{}", "{\"a\":1.", ""),
        ("{}", "{\"a\0\0:1}\n{}\n\0\0", "{}\n"),
        ("AAEC", "AAE", ""),
        ("{}", "[1,2]", "[1,2]\n"),
        ("{}", "[checked] today.", "[checked] today.\n"),
        ("{}", "checked", "checked\n"),
        ("AAEC", "checked by hand.", "checked by hand.\n"),
    ] {
        let site = Site::with("");
        site.write(&mut site.open(), &[line], &format!("{line}\n{beyond}"));
        assert_eq!(site.after_a_restart(), format!("{line}\n{kept}"));
    }
}

#[test]
fn nothing_goes_that_was_added_after_a_stop() {
    let site = Site::with("");
    let mut tail = site.open();
    let write = site.write(&mut tail, &["{}"], "{}\n");
    tail.end(&write);
    site.add("\0\n{\"a\":");
    assert_eq!(site.after_a_restart(), "{}\n\0\n{\"a\":\n");
}

#[test]
fn nothing_goes_that_was_added_between_two_writes() {
    let site = Site::with("");
    let mut tail = site.open();
    site.write(&mut tail, &["1"], "1\n");
    site.add("\0\n{\"a\":");
    site.write(&mut tail, &["2"], "2\n");
    assert_eq!(site.after_a_restart(), "1\n\0\n{\"a\":\n2\n");
}

#[test]
fn nothing_goes_from_a_file_that_was_rewritten_after_a_crash() {
    for (before, theirs) in [("", "[1,"), ("ours\n", "them\n{\"dev")] {
        let site = Site::with(before);
        site.write(&mut site.open(), &[NEXT], "{\"dev");
        fs::write(site.path(), theirs).unwrap();
        assert_eq!(site.after_a_restart(), format!("{theirs}\n"));
    }
}

#[test]
fn nothing_goes_from_the_file_that_follows_a_rotation() {
    let site = Site::with("");
    site.write(&mut site.open(), &[NEXT], "{\"dev");
    fs::rename(site.path(), site.0.path().join("out.1")).unwrap();
    fs::write(site.path(), "{\"dev").unwrap();
    assert_eq!(site.after_a_restart(), "{\"dev\n");
}

#[test]
fn what_one_connection_tears_the_other_mends_though_a_third_has_ended() {
    let site = Site::with("");
    let [mut live, mut replay, mut ended] = [(); 3].map(|()| site.open());
    site.write(&mut live, &["1"], "1\n");
    let synced = site.write(&mut ended, &["2"], "2\n");
    site.write(&mut replay, &["333"], "3");
    ended.end(&synced);
    site.write(&mut live, &["4"], "4\n");
    assert_eq!(fs::read_to_string(site.path()).unwrap(), "1\n2\n4\n");
}

#[test]
fn without_a_note_only_the_start_of_a_line_that_is_written_again_goes() {
    let other = NEXT.replace('1', "9");
    for (last, is_kept) in [
        (NEXT[..40].to_owned(), false),
        (format!("{}\0\0", &NEXT[..40]), false),
        (NEXT[..10].into(), true),
        (NEXT.into(), true),
        (other[..40].into(), true),
    ] {
        let kept = if is_kept {
            format!("{last}\n")
        } else {
            String::new()
        };
        let site = Site::with(&format!("{{}}\n{last}"));
        assert_eq!(site.after_a_restart(), format!("{{}}\n{kept}"));
    }
}

#[test]
fn a_queue_folder_that_cannot_hold_the_note_stops_no_write() {
    let site = Site::with("theirs");
    let opened = fs::metadata(site.path()).unwrap();
    let tail = Tail::open(&site.path(), &opened, &site.0.path().join("absent"));
    site.write(&mut tail.unwrap().unwrap(), &["{}"], "{}\n");
    assert_eq!(fs::read_to_string(site.path()).unwrap(), "theirs\n{}\n");
}
