//! Points shaped like SDP's. The serial number is in `indicatorId`, so no two are alike.

use std::io::Write;
use std::ops::Range;

/// Each run of this many serial numbers has devices of its own, so that senders share no key.
pub(crate) const SERIALS_PER_SENDER: u64 = 100_000_000;

/// About 400 bytes. Consecutive serial numbers take turns among 16 keys.
pub fn point(serial: u64) -> String {
    described(serial, "Uplink to ams-core-0042")
}

pub fn points(serials: Range<u64>) -> Vec<String> {
    serials.map(point).collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// About `bytes` long. Compression saves only a quarter of it.
pub fn bulky_point(serial: u64, bytes: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(serial);
    let length = bytes.saturating_sub(described(serial, "").len());
    let filler: String = std::iter::repeat_with(|| rng.alphanumeric())
        .take(length)
        .collect();
    described(serial, &filler)
}

/// It has so many fields beside its time, and no other point has them.
pub fn wide_point(fields: usize) -> String {
    let fields = Vec::from_iter((0..fields).map(|it| format!(r#""counter{it}":{it}"#)));
    format!(r#"{{"time":1790000000,{}}}"#, fields.join(","))
}

fn described(serial: u64, description: &str) -> String {
    let device = serial / SERIALS_PER_SENDER * 8 + serial % 8 + 1;
    let port = serial / 8 % 2;
    let object = device * 10 + port;
    let value = serial.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
    let time = 1_790_000_000 + serial % SERIALS_PER_SENDER / 16;
    format!(
        "{{\"deviceId\":{device},\"deviceName\":\"ams-edge-{device:05}.example.net\",\
         \"deviceIp\":\"198.18.0.{}\",\"peerId\":1,\"objectId\":{object},\
         \"objectName\":\"GigabitEthernet0/0/{port}\",\"objectDesc\":\"{description}\",\
         \"pluginId\":1,\"pluginName\":\"SNMP\",\"indicatorId\":{serial},\
         \"indicatorName\":\"ifHCInOctets\",\"format\":1,\"value\":\"{value}\",\"time\":{time},\
         \"clusterName\":\"production\",\"peerIp\":\"198.19.0.1\",\"objectType\":\"Interface\",\
         \"units\":\"Bytes\"}}",
        device % 256
    )
}
