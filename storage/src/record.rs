//! Records, and a flat buffer of them.

/// What the log stores for one point. Both parts are opaque here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub meta: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    pub fn size(&self) -> usize {
        self.meta.len() + self.value.len()
    }

    #[inline]
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        wire::put_bytes(out, self.meta);
        wire::put_bytes(out, self.value);
    }

    #[inline]
    pub(crate) fn take(input: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            meta: wire::take_bytes(input)?,
            value: wire::take_bytes(input)?,
        })
    }
}

/// Records in one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Records {
    framed: Vec<u8>,
    count: usize,
}

impl Records {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            framed: Vec::with_capacity(bytes),
            count: 0,
        }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.framed.reserve(bytes);
    }

    #[inline]
    pub fn push(&mut self, record: Record<'_>) {
        record.put(&mut self.framed);
        self.count += 1;
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        let mut rest = self.framed.as_slice();
        std::iter::from_fn(move || Record::take(&mut rest))
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the buffer, framing included.
    pub fn bytes(&self) -> usize {
        self.framed.len()
    }
}

/// The buffer that every [`Record`] from [`Records::iter`] borrows from.
impl AsRef<[u8]> for Records {
    fn as_ref(&self) -> &[u8] {
        &self.framed
    }
}

/// The format's small encodings. Each `take` advances `input`, and gives `None` if it runs out.
pub mod wire {
    /// Unsigned LEB128.
    #[inline]
    pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
        while value >= 0x80 {
            out.push(value as u8 | 0x80);
            value >>= 7;
        }
        out.push(value as u8);
    }

    #[inline]
    pub fn take_varint(input: &mut &[u8]) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *input.split_off_first()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    /// A varint length, then that many bytes.
    #[inline]
    pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
        put_varint(out, bytes.len() as u64);
        out.extend_from_slice(bytes);
    }

    #[inline]
    pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = usize::try_from(take_varint(input)?).ok()?;
        input.split_off(..length)
    }

    #[inline]
    pub fn take_array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
        input.split_off(..N)?.try_into().ok()
    }
}
