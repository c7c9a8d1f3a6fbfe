//! A set of points' keys, and its form in a claim or a footer.

use std::io::Read;

use sdp_storage::wire;

use super::series::ReadSeries;

/// Of the differences, before compression.
const MAX_BYTES: u64 = 64 << 20;

/// Ascending, and each once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys(Vec<u64>);

impl Keys {
    pub fn new(mut keys: Vec<u64>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        Self(keys)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The least and the greatest, unless there are none.
    pub fn span(&self) -> Option<(u64, u64)> {
        Some((*self.0.first()?, *self.0.last()?))
    }

    pub fn index_of(&self, key: u64) -> Option<usize> {
        self.0.binary_search(&key).ok()
    }

    pub fn ids(&self, series: ReadSeries) -> Self {
        Self::new(self.0.iter().map(|&key| series.id_of(key)).collect())
    }

    fn covers(&self, key: u64, series: ReadSeries) -> bool {
        self.index_of(key).is_some() || self.index_of(series.id_of(key)).is_some()
    }

    /// Those that `other` lists, whole or by their ids.
    pub fn shared_with(&self, other: &Self, series: ReadSeries) -> Self {
        let keys = self.0.iter().copied();
        Self(keys.filter(|&key| other.covers(key, series)).collect())
    }

    pub fn remove(&mut self, others: &Self, series: ReadSeries) {
        self.0.retain(|&key| !others.covers(key, series));
    }

    /// Each one's difference from the last as a varint, then zstd, then Base64.
    pub fn encode(&self) -> std::io::Result<String> {
        let (mut differences, mut last) = (Vec::new(), 0);
        for &key in &self.0 {
            wire::put_varint(&mut differences, key - std::mem::replace(&mut last, key));
        }
        Ok(sdp_formats::text::base64(&zstd::bulk::compress(
            &differences,
            1,
        )?))
    }

    /// What cannot be read stands for no point.
    pub fn decode(text: &str) -> Self {
        let inflated = || {
            let (compressed, mut bytes) = (openssl::base64::decode_block(text).ok()?, Vec::new());
            let decoder = zstd::Decoder::new(&*compressed).ok()?;
            decoder
                .take(MAX_BYTES)
                .read_to_end(&mut bytes)
                .ok()
                .map(|_| bytes)
        };
        let (differences, mut key) = (inflated().unwrap_or_default(), 0_u64);
        let mut rest = differences.as_slice();
        let keys = std::iter::from_fn(|| {
            key = key.checked_add(wire::take_varint(&mut rest)?)?;
            Some(key)
        });
        Self(keys.collect())
    }
}
