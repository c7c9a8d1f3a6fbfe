//! Reading the items of a `_bulk` answer one at a time, as it arrives. When the server throttles,
//! each item has its own long error, and the whole answer can be a hundred times the request.

use serde::Deserialize;
use serde_json::Value;

use super::item::Item;

/// The items are the objects inside the answer's object and its array.
const ITEM_DEPTH: usize = 2;

#[derive(Deserialize)]
struct Action {
    create: Item,
}

/// The text is not a `_bulk` answer, or a part of it is too large.
#[derive(Debug, PartialEq)]
pub struct Unreadable;

#[derive(Default)]
pub struct ItemReader {
    /// For one item, and for the rest.
    max_bytes: usize,
    /// The item that has begun.
    item: Vec<u8>,
    /// The answer without its items.
    rest: Vec<u8>,
    depth: usize,
    is_in_array: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl ItemReader {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            ..Self::default()
        }
    }

    /// Takes bytes off `text` up to the end of the next item. `None` once it has taken them all.
    pub fn next(&mut self, text: &mut &[u8]) -> Result<Option<Item>, Unreadable> {
        while let Some(&byte) = text.split_off_first() {
            let depth_before = self.depth;
            self.follow(byte)?;
            if !self.is_in_array || depth_before.max(self.depth) <= ITEM_DEPTH {
                let is_between_items = self.is_in_array && self.depth == ITEM_DEPTH;
                if !(is_between_items && (byte == b',' || byte.is_ascii_whitespace())) {
                    self.rest.push(byte);
                }
            } else {
                self.item.push(byte);
                if self.depth == ITEM_DEPTH {
                    let action = serde_json::from_slice::<Action>(&self.item);
                    self.item.clear();
                    return action.map(|it| Some(it.create)).map_err(|_| Unreadable);
                }
            }
            if self.item.len().max(self.rest.len()) > self.max_bytes {
                return Err(Unreadable);
            }
        }
        Ok(None)
    }

    /// Whether the text so far is a whole answer.
    pub fn is_complete(&self) -> bool {
        let rest: Value = serde_json::from_slice(&self.rest).unwrap_or_default();
        rest["items"].as_array().is_some_and(Vec::is_empty)
    }

    fn follow(&mut self, byte: u8) -> Result<(), Unreadable> {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth == ITEM_DEPTH {
                    self.is_in_array = byte == b'[';
                }
            }
            b'}' | b']' => self.depth = self.depth.checked_sub(1).ok_or(Unreadable)?,
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Verdict;

    /// `None` unless the answer is whole.
    fn read(answer: &str, chunk_bytes: usize) -> Option<Vec<Verdict>> {
        let (mut reader, mut verdicts) = (ItemReader::new(200), Vec::new());
        for mut chunk in answer.as_bytes().chunks(chunk_bytes) {
            while let Some(item) = reader.next(&mut chunk).ok()? {
                verdicts.push(item.verdict(b"{}"));
            }
        }
        reader.is_complete().then_some(verdicts)
    }

    #[test]
    fn items_are_found_however_the_answer_is_cut_and_whatever_its_strings_hold() {
        let answer = r#"{"took":{"a":{}}, "items" : [ {"create":{"status":201}} ,
            {"create":{"status":429,"error":{"type":"x","reason":"\"}]}\\"}}},
            {"create":{"status":409}}], "errors":true}"#;
        let again = Verdict::Busy(r#"the server answered 429, x: "}]}\"#.into());
        for chunk_bytes in 1..=answer.len() {
            let expected = vec![Verdict::Stored, again.clone(), Verdict::WasThere];
            assert_eq!(read(answer, chunk_bytes), Some(expected));
        }
    }

    #[test]
    fn what_is_not_a_whole_answer_of_bounded_parts_gives_no_verdict() {
        let large = format!(
            r#"{{"items":[{{"create":{{"status":201,"a":"{:300}"}}}}]}}"#,
            ""
        );
        for answer in [
            r#"{"items":[{"create":{"status":201}}"#,
            r#"{"items":[{"create":{"status":201}},1]}"#,
            r#"{"items":[{"index":{"status":201}}]}"#,
            r#"{"other":[{"create":{"status":201}}]}"#,
            "<html>}</html>",
            &large,
        ] {
            assert_eq!(read(answer, 7), None, "{answer}");
        }
    }
}
