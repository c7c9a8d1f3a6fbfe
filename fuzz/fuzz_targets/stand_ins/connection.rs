//! What the engine's `progress` takes from its `connection`.

pub fn keyless_slot(_: sdp_storage::Stream, _: u64) -> u32 {
    0
}
