//! The first pass over a flush's points: which fields they have, with values of which classes.

use sdp_formats::json::{Scalar, members};

use super::{Class, Fields};
use crate::kind::Kind;

#[derive(Default)]
pub struct Survey {
    fields: Fields,
    seen: Vec<Seen>,
    /// Some field is not among those that it knows.
    pub has_rest: bool,
    pub has_source: bool,
}

#[derive(Clone, Copy)]
pub struct Seen {
    first: Class,
    /// A bit for each.
    classes: u16,
}

impl Survey {
    pub fn add(&mut self, point: &[u8]) {
        self.fields.next_row();
        for (position, member) in members(point).enumerate() {
            let class = match member.value {
                [b'"', text @ ..] if !text.contains(&b'\\') => Some(Class::Text),
                value => Class::of(&Scalar::of(value)),
            };
            let Some(class) = class else { continue };
            let Some(at) = self.fields.find(position, member.name, true) else {
                self.has_rest = true;
                continue;
            };
            if at == self.seen.len() {
                self.seen.push(Seen {
                    first: class,
                    classes: 0,
                });
            }
            self.seen[at].classes |= 1 << class as u16;
        }
    }

    /// Those that had any value but null.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Seen)> {
        self.fields
            .names
            .iter()
            .map(String::as_str)
            .zip(self.seen.iter().copied())
    }
}

impl Seen {
    pub fn classes(self) -> impl Iterator<Item = Class> {
        Class::ALL
            .into_iter()
            .filter(move |&class| self.classes >> class as u16 & 1 == 1)
    }

    /// That of the first value. For a number, the narrowest that holds all the numbers, if one does.
    pub fn kind(self) -> Kind {
        if !self.first.is_number() {
            return self.first.sibling();
        }
        let kinds = [Kind::Long, Kind::Unsigned, Kind::Double].into_iter();
        let holds_all = |kind: &Kind| self.classes().all(|it| !it.is_number() || it.fits(*kind));
        let holds_first = kinds.clone().filter(|kind| self.first.fits(*kind));
        kinds
            .filter(holds_all)
            .chain(holds_first)
            .next()
            .unwrap_or(Kind::Json)
    }
}
