//! Follows each page from top to bottom, as a reader would.

use std::{env, panic};

use super::pages::{Block, blocks, pages, read};
use super::scenes::{END, SCENES, STARTS_THE_SERVICE_ITSELF};
use super::shape::first_line_unlike;
use super::site::{Site, first_configuration};

const START_AFRESH: &str = "systemctl stop sdp-forwarder
    find /var/lib/sdp-forwarder -mindepth 1 -delete
    systemctl start sdp-forwarder";

enum Step {
    Scene(fn(&mut Site)),
    Block(Block),
}

/// The page's scenes and its blocks that run, in the order in which the reader comes to them.
fn steps(page: &str) -> Vec<Step> {
    let (text, mut steps) = (read(page), Vec::new());
    for (_, cue, scene) in SCENES.iter().filter(|(its_page, ..)| *its_page == page) {
        let line = match *cue {
            END => Some(usize::MAX),
            cue => text.lines().position(|it| it.contains(cue)),
        };
        let line = line.unwrap_or_else(|| panic!("{page} lacks the cue of a scene: {cue}"));
        steps.push((line, Step::Scene(*scene)));
    }
    // A block counts at its end, so that a cue inside the block comes first.
    let blocks = (blocks(page).into_iter()).filter(|it| it.is_shell() || it.is_configuration());
    steps.extend(blocks.map(|it| (it.line + it.text.lines().count(), Step::Block(it))));
    steps.sort_by_key(|(line, _)| *line);
    steps.into_iter().map(|(_, step)| step).collect()
}

fn follow(page: &str) {
    let mut site = Site::new();
    site.configure(&first_configuration());
    let mut is_up_to_date = false;
    for step in steps(page) {
        let is_configuration = matches!(&step, Step::Block(it) if it.is_configuration());
        if !is_configuration && !is_up_to_date && !STARTS_THE_SERVICE_ITSELF.contains(&page) {
            site.run(START_AFRESH);
        }
        is_up_to_date = !is_configuration;
        match step {
            Step::Scene(scene) => scene(&mut site),
            Step::Block(block) if is_configuration => site.configure(&block.text),
            Step::Block(block) => run(&block, &mut site),
        }
    }
}

fn run(block: &Block, site: &mut Site) {
    for (command, sample) in block.commands() {
        let real = site.host.run(&command);
        let real = real.unwrap_or_else(|error| panic!("{block}: {error}"));
        if let Some(line) = first_line_unlike(&sample, &real) {
            panic!("{block}: the page shows\n{line}\nbut {command}printed\n{real}");
        }
    }
}

/// `PAGE=admin` follows only the pages that have `admin` in their path.
#[test]
fn each_command_in_the_manual_succeeds_and_prints_what_the_page_shows() {
    let (mut pages, only) = (pages(), env::var("PAGE").unwrap_or_default());
    for (page, ..) in SCENES {
        assert!(
            pages.iter().any(|it| it == page),
            "a scene is for {page}, which is gone"
        );
    }
    pages.retain(|it| it.contains(&only) && blocks(it).iter().any(Block::is_shell));
    assert!(!pages.is_empty());
    let fails = |page: &&String| {
        println!("following {page}");
        panic::catch_unwind(|| follow(page)).is_err()
    };
    let failed = Vec::from_iter(pages.iter().filter(fails));
    assert!(failed.is_empty(), "{failed:?} failed, as shown above");
}
