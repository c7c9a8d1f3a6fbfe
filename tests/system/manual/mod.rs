//! Every example in the manual is run by a test, or says why it cannot be.
//!
//! | Block | What runs it |
//! |---|---|
//! | `yaml` | `configurations` has `check` accept it. |
//! | `sh`, `console` | `commands` runs a page's blocks in order, on a `host` of the page's own. |
//! | `text`, `json` | Nothing has to, since they show output and formats. JSON must parse. |
//! | Any other | A test elsewhere, which gets the block from [`example`]. |
//!
//! A block that cannot run begins with the comment `# Not run by the tests: it needs X.`

mod commands;
mod configurations;
mod host;
mod pages;
mod scenes;
mod shape;
mod site;

use std::fs;
use std::path::Path;

use regex::Regex;
use sdp_harness::files_under;
use serde_json::{Deserializer, Value};

use self::pages::{CHECKOUT, blocks, pages};
pub use self::pages::{example, read};

/// The page and line of each block that a test asks [`example`] for.
fn run_elsewhere() -> Vec<String> {
    let sources = files_under(&Path::new(CHECKOUT).join("tests/system"));
    let sources = String::from_iter(sources.iter().flat_map(fs::read_to_string));
    let call = Regex::new(r#"\bexample\(\s*"(.+?)",\s*"(.+?)",\s*"(.+?)",?\s*\)"#).unwrap();
    let calls = call.captures_iter(&sources);
    Vec::from_iter(calls.map(|it| example(&it[1], &it[2], &it[3]).to_string()))
}

#[test]
fn each_block_is_run_by_a_test_or_is_marked() {
    let (run_elsewhere, mut faults) = (run_elsewhere(), Vec::new());
    for block in pages().iter().flat_map(|it| blocks(it)) {
        let is_run = block.is_configuration()
            || block.is_shell()
            || run_elsewhere.contains(&block.to_string());
        if block.language == "json" {
            let mut values = Deserializer::from_str(&block.text).into_iter::<Value>();
            faults.extend(
                values
                    .find_map(Result::err)
                    .map(|it| format!("{block}: {it}")),
            );
        } else if !is_run && !block.is_marked() && block.language != "text" {
            faults.push(format!(
                "{block}: no test runs this block, and it has no mark"
            ));
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn each_make_target_that_the_manual_names_exists() {
    let (makefile, mut named) = (read("Makefile"), 0);
    let in_prose = Regex::new(r"`make ([a-z][a-z-]*)").unwrap();
    let in_shell = Regex::new(r"(?m)(?:^|\$ |&& )make ([a-z][a-z-]*)").unwrap();
    for page in pages() {
        let (text, blocks) = (read(&page), blocks(&page));
        let commands = blocks
            .iter()
            .flat_map(|it| in_shell.captures_iter(&it.text));
        for found in in_prose.captures_iter(&text).chain(commands) {
            let target = &found[1];
            let exists = makefile.contains(&format!("\n{target}:"));
            assert!(exists, "{page}: the Makefile has no target {target}");
            named += 1;
        }
    }
    assert!(named >= 10);
}
