//! Finds the manual's fenced blocks. The pages are read at run time, so an edit needs no build.

use std::path::Path;
use std::{fmt, fs};

use sdp_harness::files_under;

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const MARK: &str = "Not run by the tests: it needs ";

pub struct Block {
    pub page: String,
    /// The line of the opening fence.
    pub line: usize,
    /// All that follows the opening fence, such as `yaml prometheus`.
    pub language: String,
    pub text: String,
}

impl Block {
    pub fn is_marked(&self) -> bool {
        let comment = self.text.trim_start_matches(['#', '-', ' ']);
        comment.starts_with(MARK)
    }

    pub fn is_configuration(&self) -> bool {
        self.language == "yaml" && !self.is_marked()
    }

    pub fn is_shell(&self) -> bool {
        matches!(&*self.language, "sh" | "console") && !self.is_marked()
    }

    /// Each script of a shell block, with the output that the page shows for it.
    pub fn commands(&self) -> Vec<(String, String)> {
        if self.language == "sh" {
            return vec![(self.text.clone(), String::new())];
        }
        let mut commands: Vec<(String, String)> = Vec::new();
        for line in self.text.split_inclusive('\n') {
            match (line.strip_prefix("$ "), commands.last_mut()) {
                (Some(command), _) => commands.push((command.into(), String::new())),
                (None, Some((command, _))) if command.ends_with("\\\n") => *command += line,
                (None, Some((_, sample))) => *sample += line,
                (None, None) => panic!("{self}: a console block must begin with `$ `"),
            }
        }
        commands
    }
}

impl fmt::Display for Block {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.page, self.line)
    }
}

/// The path of each page, from the top of the checkout.
pub fn pages() -> Vec<String> {
    let docs = files_under(&Path::new(CHECKOUT).join("docs"));
    let docs = (docs.iter()).map(|it| it.strip_prefix(CHECKOUT).unwrap().display().to_string());
    let top = ["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(String::from);
    let mut pages = Vec::from_iter(docs.chain(top).filter(|it| it.ends_with(".md")));
    pages.sort();
    pages
}

pub fn read(page: &str) -> String {
    let text = fs::read_to_string(Path::new(CHECKOUT).join(page));
    text.unwrap_or_else(|cause| panic!("cannot read {page}: {cause}"))
}

pub fn blocks(page: &str) -> Vec<Block> {
    let (text, mut blocks) = (read(page), Vec::new());
    let mut lines = text.lines().zip(1..);
    while let Some((opening, line)) = lines.next() {
        // A block in a list is indented.
        let fence = opening.split_once("```");
        let Some((indent, language)) = fence.filter(|(before, _)| before.trim().is_empty()) else {
            continue;
        };
        let inside = (lines.by_ref().map(|(it, _)| it)).take_while(|it| it.trim() != "```");
        let inside = inside.flat_map(|it| [it.strip_prefix(indent).unwrap_or(it), "\n"]);
        blocks.push(Block {
            page: page.into(),
            line,
            language: language.into(),
            text: inside.collect(),
        });
    }
    blocks
}

/// The one block of that page and language that contains `phrase`, for a test that runs it.
///
/// Give the arguments as plain literals. The search for blocks that nothing runs reads the calls.
#[track_caller]
pub fn example(page: &str, language: &str, phrase: &str) -> Block {
    let mut found = blocks(page);
    found.retain(|it| it.language == language && it.text.contains(phrase));
    assert_eq!(
        found.len(),
        1,
        "{language} blocks of {page} with {phrase:?}"
    );
    found.remove(0)
}
