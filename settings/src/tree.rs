//! YAML as a tree that remembers its lines.
//!
//! Scalars stay text: the setting decides what they mean, so `name: 007` and `size: "100"`
//! both do what their author expects.

use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::error::quoted;

const MAX_DEPTH: usize = 32;
/// Bounds what merge keys can multiply.
const MAX_ENTRIES: usize = 200_000;

pub struct Node {
    pub line: usize,
    pub content: Content,
    height: usize,
}

pub enum Content {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: Rc<str>,
    pub line: usize,
    pub node: Rc<Node>,
}

pub struct Fault {
    pub line: usize,
    pub message: String,
}

fn fault<T>(line: usize, message: impl Into<String>) -> Result<T, Fault> {
    let message = message.into();
    Err(Fault { line, message })
}

pub fn parse(text: &str) -> Result<Rc<Node>, Fault> {
    parse_tree(text).map_err(|mut fault| {
        // The parser blames the value before the line that a tab indents.
        let is_tabbed = |(line, _): &(&str, usize)| line.trim_start_matches(' ').starts_with('\t');
        if fault.message.contains("found a tab")
            && let Some((_, line)) = text
                .lines()
                .zip(1..)
                .skip(fault.line.saturating_sub(1))
                .find(is_tabbed)
        {
            fault.line = line;
            fault.message = "not valid YAML: a tab indents this line. Indent with spaces".into();
        }
        fault
    })
}

fn parse_tree(text: &str) -> Result<Rc<Node>, Fault> {
    let text = text.trim_start_matches('\u{feff}');
    // The parser takes a NUL for the end of the file.
    if let Some((before, _)) = text.split_once('\0') {
        let line = before.matches('\n').count() + 1;
        return fault(line, "this is not UTF-8 text; save the file as UTF-8");
    }
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        entries: 0,
    };
    let mut document = None;
    loop {
        match builder.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, line) => {
                let node = builder.node(event, line, 0)?;
                if !matches!(node.content, Content::Null) && document.replace(node).is_some() {
                    return fault(line, "a second YAML document starts here; remove the `---`");
                }
            }
        }
    }
    document.map_or_else(
        || fault(1, "the file is empty; it needs `output.publishers`"),
        Ok,
    )
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node>>,
    entries: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) => fault(
                error.marker().line(),
                format!(
                    "not valid YAML at column {}: {}. Indent with spaces, evenly, and quote a \
                     value that holds punctuation",
                    error.marker().col() + 1,
                    error.info()
                ),
            ),
            None => Ok((Event::StreamEnd, 1)),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Rc<Node>, Fault> {
        let too_deep = || {
            fault(
                line,
                format!(
                    "the YAML is nested more than {MAX_DEPTH} levels deep; check the indentation"
                ),
            )
        };
        if depth > MAX_DEPTH {
            return too_deep();
        }
        let (content, anchor) = match event {
            Event::Alias(anchor) => {
                return match self.anchors.get(&anchor) {
                    Some(node) if depth + node.height > MAX_DEPTH => too_deep(),
                    Some(node) => Ok(node.clone()),
                    None => fault(
                        line,
                        "this YAML alias is inside its own anchor; move or remove the alias",
                    ),
                };
            }
            Event::Scalar(.., Some(tag)) if !tag.is_yaml_core_schema() => {
                return fault(line, "a value that starts with `!` must be quoted");
            }
            Event::Scalar(text, ScalarStyle::Plain, anchor, _)
                if matches!(&*text, "" | "~" | "null" | "Null" | "NULL") =>
            {
                (Content::Null, anchor)
            }
            Event::Scalar(text, _, anchor, _) => (Content::Text(text.into_owned()), anchor),
            Event::SequenceStart(anchor, _) => (Content::List(self.list(depth)?), anchor),
            Event::MappingStart(anchor, _) => (Content::Map(self.map(depth)?), anchor),
            _ => return fault(line, "not valid YAML: a value is missing"),
        };
        let below = match &content {
            Content::List(items) => items.iter().map(|item| item.height).max(),
            Content::Map(entries) => entries.iter().map(|entry| entry.node.height).max(),
            Content::Null | Content::Text(_) => None,
        };
        let node = Rc::new(Node {
            line,
            content,
            height: below.map_or(0, |height| height + 1),
        });
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Rc<Node>>, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(items),
                (event, line) => items.push(self.node(event, line, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut lines = HashMap::new();
        loop {
            let (key, line): (Rc<str>, _) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), line) => (key.as_ref().into(), line),
                (_, line) => return fault(line, "a key must be plain text"),
            };
            let (event, value_line) = self.next()?;
            let node = self.node(event, value_line, depth + 1)?;
            if &*key == "<<" {
                self.merge(&node, line, &mut merged)?;
            } else if let Some(first) = lines.insert(key.clone(), line) {
                // With no value it may be a piece of a secret that wants quotes.
                let key = match node.content {
                    Content::Null => "this key".into(),
                    _ => quoted(&key),
                };
                return fault(
                    line,
                    format!("{key} is also on line {first}; remove one of the two"),
                );
            } else {
                entries.push(Entry { key, line, node });
            }
        }
        merged.retain(|entry| lines.insert(entry.key.clone(), entry.line).is_none());
        entries.append(&mut merged);
        Ok(entries)
    }

    fn merge(&mut self, from: &Rc<Node>, line: usize, into: &mut Vec<Entry>) -> Result<(), Fault> {
        let sources = match &from.content {
            Content::List(items) => items.as_slice(),
            _ => std::slice::from_ref(from),
        };
        for source in sources {
            let Content::Map(entries) = &source.content else {
                return fault(line, "`<<` takes a mapping, or a list of mappings");
            };
            self.entries += entries.len() + 1;
            if self.entries > MAX_ENTRIES {
                return fault(line, format!("`<<` merges more than {MAX_ENTRIES} keys"));
            }
            into.extend_from_slice(entries);
        }
        Ok(())
    }
}
