//! Counts and hashes that do not depend on the order of rows or of fields.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};

use sdp_formats::avro;
use sdp_formats::batching::{Unpacked, unpack};
use sdp_formats::json::{self, Scalar, members};

/// Stands for the one field of a row that is no point.
const UNREADABLE: &str = "(not JSON or Avro)";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Digest {
    pub count: u64,
    sum: u64,
}

impl Digest {
    fn add(&mut self, hash: u64) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(hash);
    }
}

pub(super) struct Summary {
    pub whole: Digest,
    /// Of whole rows.
    pub keys: HashMap<String, Digest>,
    pub fields: HashMap<String, Digest>,
    pub resent: u64,
    key_fields: Vec<String>,
    avro: avro::Decoder,
    progress: ProgressBar,
}

impl Summary {
    pub fn new(key_fields: &[String], avro: avro::Decoder) -> Self {
        let style = ProgressStyle::with_template("{spinner} {human_pos} rows read");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
        Self {
            whole: Digest::default(),
            keys: HashMap::new(),
            fields: HashMap::new(),
            resent: 0,
            key_fields: key_fields.to_vec(),
            avro,
            progress: ProgressBar::new_spinner().with_style(style),
        }
    }

    /// Adds each point of a message whose index `is_new` accepts.
    pub fn add_message(&mut self, body: &[u8], mut is_new: impl FnMut(u64) -> bool) {
        let inflated = &mut Vec::new();
        let records = match unpack(body, inflated) {
            Unpacked::One(record) => vec![record],
            Unpacked::Many(values) => values.iter().map(|it| it.get().as_bytes()).collect(),
        };
        for (index, record) in (0..).zip(records) {
            let decoded = &mut Vec::new();
            if !is_new(index) {
                self.resent += 1;
            } else if let Ok(point) = json::check_point(record) {
                self.add_point(&point);
            } else if self.avro.to_json(record, decoded).is_ok() {
                self.add_point(decoded);
            } else {
                self.whole.add(hash(record));
                add_to(&mut self.fields, UNREADABLE, hash(record));
            }
        }
    }

    /// A null counts as a missing field, as a lake cannot tell them apart.
    pub fn add_point(&mut self, point: &[u8]) {
        let mut key = vec![String::new(); self.key_fields.len()];
        let (mut row, mut value) = (0_u64, Vec::new());
        for member in members(point).filter(|member| member.value != b"null") {
            let name = json::unescape(member.name);
            let name = name.unwrap_or_else(|| String::from_utf8_lossy(member.name));
            value.clear();
            let kind = canonical(member.value, &mut value);
            let field = hash((&name, kind, &value));
            add_to(&mut self.fields, &name, field);
            row = row.wrapping_add(field);
            if let Some(at) = self.key_fields.iter().position(|it| *it == name) {
                key[at] = String::from_utf8_lossy(&value).into_owned();
            }
        }
        add_to(&mut self.keys, &key.join(":"), hash(row));
        self.whole.add(hash(row));
        self.progress.inc(1);
    }

    pub fn finish(self) -> Self {
        self.progress.finish_and_clear();
        self
    }
}

/// Writes one spelling for each value, so that 1.0 is 1, and returns a mark of its kind.
fn canonical(json: &[u8], out: &mut Vec<u8>) -> u8 {
    // Writing to memory cannot fail.
    let (kind, _) = match Scalar::of(json) {
        Scalar::Integer(integer) => (b'n', write!(out, "{integer}")),
        Scalar::Double(double) => (b'n', write!(out, "{}", double + 0.0)),
        Scalar::Text(text) => (b't', out.write_all(text.as_bytes())),
        _ => (b'j', out.write_all(json)),
    };
    kind
}

fn add_to(digests: &mut HashMap<String, Digest>, name: &str, hash: u64) {
    match digests.get_mut(name) {
        Some(digest) => digest.add(hash),
        None => digests.entry(name.to_owned()).or_default().add(hash),
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
