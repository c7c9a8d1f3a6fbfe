//! Where the blocks and chains of a log file lie, by `docs/internals/storage-format.md` and without the
//! product's own parser. The checks reckon from this what a changed byte may cost.

use std::ops::Range;
use std::path::Path;

use sdp_storage::wire;

#[derive(Clone, Debug)]
pub struct Block {
    pub bytes: Range<usize>,
    pub header: Range<usize>,
    /// `None` if it stands alone.
    pub chain_start: Option<usize>,
    pub records: Range<u64>,
    /// Its stored bytes match their checksum too.
    pub is_sound: bool,
}

pub fn identity_of(path: &Path) -> u64 {
    let name = path.file_name().unwrap().to_str().unwrap();
    u64::from_str_radix(name.split(['-', '.']).nth(2).unwrap(), 16).unwrap()
}

/// The blocks with a sound header, in a file of format 2.
pub fn blocks(path: &Path, file: &[u8]) -> Vec<Block> {
    let identity = identity_of(path);
    (0..file.len())
        .filter_map(|at| block_at(identity, file, at))
        .collect()
}

fn block_at(identity: u64, file: &[u8], at: usize) -> Option<Block> {
    let rest = &mut file[at..].strip_prefix(b"SDPB")?;
    let mut fields = [0; 7];
    for field in &mut fields {
        *field = wire::take_varint(rest)?;
    }
    let [encoding, stored_bytes, _, count, first_index, _, _] = fields;
    let _run: [u8; 8] = wire::take_array(rest)?;
    let stored_crc = u32::from_le_bytes(wire::take_array(rest)?);
    let covered = [&identity.to_le_bytes(), &file[at..file.len() - rest.len()]].concat();
    if crc32fast::hash(&covered) != u32::from_le_bytes(wire::take_array(rest)?) {
        return None;
    }
    let (header, stored_bytes) = (at..file.len() - rest.len(), stored_bytes as usize);
    Some(Block {
        bytes: at..header.end + stored_bytes,
        header,
        chain_start: (encoding.checked_sub(2)).map(|distance| at.saturating_sub(distance as usize)),
        records: first_index..first_index + count,
        is_sound: rest.get(..stored_bytes).map(crc32fast::hash) == Some(stored_crc),
    })
}

/// What a change to the byte at `offset` takes: its block, and the rest of that block's chain.
pub fn taken_by(blocks: &[Block], offset: usize) -> &[Block] {
    let Some(hit) = blocks.iter().position(|it| it.bytes.contains(&offset)) else {
        return &[];
    };
    let chain = blocks[hit].chain_start;
    let later = blocks[hit + 1..].iter();
    let rest = later.take_while(|it| chain.is_some() && it.chain_start == chain);
    &blocks[hit..=hit + rest.count()]
}
