//! Finding the fields of one point after another in a list of names.

use std::collections::HashMap;

use sdp_formats::json::unescape;

const MAX_NAMES: usize = 2048;
const MAX_NAME_BYTES: usize = 1024;

#[derive(Default)]
pub struct Fields {
    pub names: Vec<String>,
    index: HashMap<String, usize>,
    /// The index of each field of the last point, since the next is most likely the same.
    last_layout: Vec<usize>,
    /// The last row that had each.
    found_in: Vec<u64>,
    row: u64,
}

impl Fields {
    pub fn next_row(&mut self) {
        self.row += 1;
    }

    /// The index of the row's `position`th field. `None` if it has none, or the row had it before.
    #[inline]
    pub fn find(&mut self, position: usize, written: &[u8], may_add: bool) -> Option<usize> {
        let guess = self.last_layout.get(position).copied();
        let at = match guess.filter(|&at| self.names[at].as_bytes() == written) {
            Some(at) => at,
            None => {
                let name = unescape(written)?;
                let at = if may_add {
                    self.add(&name)?
                } else {
                    *self.index.get(&*name)?
                };
                if position < MAX_NAMES {
                    self.last_layout
                        .resize(self.last_layout.len().max(position + 1), at);
                    self.last_layout[position] = at;
                }
                at
            }
        };
        (std::mem::replace(&mut self.found_in[at], self.row) != self.row).then_some(at)
    }

    pub fn add(&mut self, name: &str) -> Option<usize> {
        if let Some(&at) = self.index.get(name) {
            return Some(at);
        }
        // With a backslash, it could be taken for another one's escaped form.
        if self.names.len() == MAX_NAMES || name.len() > MAX_NAME_BYTES || name.contains('\\') {
            return None;
        }
        self.index.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        self.found_in.push(0);
        Some(self.names.len() - 1)
    }
}
