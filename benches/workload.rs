//! The points to send, and the tally that shows that they all arrived.

use std::io::Write;
use std::path::Path;
use std::sync::OnceLock;

use memchr::memmem;
use sdp_storage::wire;

use crate::otlp;

pub const POINTS_PER_REQUEST: usize = 1000;

const SITES: [&str; 8] = ["ams", "fra", "lhr", "nyc", "sfo", "sin", "syd", "zrh"];
/// Name, units, and the bound on its random values.
const INDICATORS: [(&str, &str, u64); 10] = [
    ("ifHCInOctets", "Bytes", 1 << 48),
    ("ifHCOutOctets", "Bytes", 1 << 48),
    ("ifHCInUcastPkts", "Number", 1 << 38),
    ("ifHCOutUcastPkts", "Number", 1 << 38),
    ("ifInErrors", "Number", 50),
    ("ifOutErrors", "Number", 50),
    ("ifInDiscards", "Number", 5000),
    ("ifOutDiscards", "Number", 5000),
    ("availability", "Percent", 101),
    ("ifOperStatus", "Number", 3),
];
const DEVICES: u64 = 10_000;
const FIRST_POLL: u64 = 1_790_000_000;

/// JSON Lines.
pub struct Workload {
    pub text: Vec<u8>,
    /// Where each line starts, and then the end.
    starts: Vec<usize>,
    avro: OnceLock<Vec<Vec<u8>>>,
    otlp: OnceLock<Vec<Vec<u8>>>,
}

/// How many points, and the sum of their object ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub points: u64,
    pub sum: u64,
}

impl Tally {
    /// Finds the points in any uncompressed wrapping.
    pub fn add(&mut self, bytes: &[u8]) {
        for id in numbers_after(b"\"objectId\":", bytes) {
            self.points += 1;
            self.sum += id;
        }
    }
}

pub fn numbers_after<'a>(name: &'a [u8], bytes: &'a [u8]) -> impl Iterator<Item = u64> {
    memmem::find_iter(bytes, name).map(|at| {
        let digits = bytes[at + name.len()..]
            .iter()
            .take_while(|it| it.is_ascii_digit());
        digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
    })
}

impl Workload {
    fn of(text: Vec<u8>) -> Self {
        let ends = memchr::memchr_iter(b'\n', &text).map(|at| at + 1);
        let starts = [0].into_iter().chain(ends).collect();
        Self {
            text,
            starts,
            avro: OnceLock::new(),
            otlp: OnceLock::new(),
        }
    }

    pub fn read(file: &Path) -> Self {
        let workload = Self::of(std::fs::read(file).unwrap());
        let tallied = workload.tally().points as usize;
        assert_eq!(
            tallied,
            workload.points(),
            "each line needs one \"objectId\":"
        );
        workload
    }

    /// SDP's 18 fields: 10,000 devices of 10 interfaces and 10 indicators, polled once a minute.
    pub fn full(points: u64) -> Self {
        let (mut rng, mut text, mut peer) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        for serial in 0..points {
            let (device, object, time) = place(serial);
            let (site, index, port) = (SITES[device as usize % 8], serial % 10, object % 10);
            let (name, units, bound) = INDICATORS[index as usize];
            if index == 0 {
                peer = rng.u32(..10_000);
            }
            writeln!(
                text,
                "{{\"deviceId\":{device},\"deviceName\":\"{site}-edge-{device:05}.example.net\",\
                 \"deviceIp\":\"198.18.{}.{}\",\"peerId\":1,\"objectId\":{object},\
                 \"objectName\":\"GigabitEthernet0/0/{port}\",\
                 \"objectDesc\":\"Uplink to {site}-core-{peer:04}\",\"pluginId\":1,\
                 \"pluginName\":\"SNMP\",\"indicatorId\":{object}{index},\"indicatorName\":\"{name}\",\
                 \"format\":{},\"value\":\"{}\",\"time\":{time},\"clusterName\":\"production\",\
                 \"peerIp\":\"198.19.0.1\",\"objectType\":\"Interface\",\"units\":\"{units}\"}}",
                device / 256,
                device % 256,
                u8::from(index < 8),
                rng.u64(..bound),
            )
            .unwrap();
        }
        Self::of(text)
    }

    /// Four fields.
    pub fn small(points: u64) -> Self {
        let (mut rng, mut text) = (fastrand::Rng::with_seed(1), Vec::new());
        for serial in 0..points {
            let (device, object, time) = place(serial);
            let value = rng.u64(..INDICATORS[serial as usize % 10].2);
            let fields = format!("\"objectId\":{object},\"value\":{value},\"timestamp\":{time}");
            writeln!(text, "{{\"deviceId\":{device},{fields}}}").unwrap();
        }
        Self::of(text)
    }

    pub fn first(&self, points: usize) -> Self {
        Self::of(self.text[..self.starts[points.min(self.points())]].to_vec())
    }

    /// The points for which `is_wanted` is true.
    pub fn only(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Self {
        Self::of(Vec::from_iter(self.pieces(1).filter(|it| is_wanted(it))).concat())
    }

    /// With each of the `others` before the point that has its place.
    pub fn with_inserted(&self, others: &[(usize, &str)]) -> Self {
        let (mut text, mut from) = (Vec::new(), 0);
        for &(at, point) in others {
            text.extend_from_slice(&self.text[from..self.starts[at]]);
            writeln!(text, "{point}").unwrap();
            from = self.starts[at];
        }
        text.extend_from_slice(&self.text[from..]);
        Self::of(text)
    }

    pub fn points(&self) -> usize {
        self.starts.len() - 1
    }

    /// Runs of `lines` lines.
    pub fn pieces(&self, lines: usize) -> impl Iterator<Item = &[u8]> {
        let piece = move |at: usize| self.starts[at]..self.starts[(at + lines).min(self.points())];
        (0..self.points())
            .step_by(lines)
            .map(move |at| &self.text[piece(at)])
    }

    /// Each point in SDP's schema, whose fields it must have in that order. The first call is slow.
    pub fn avro(&self) -> &[Vec<u8>] {
        self.avro
            .get_or_init(|| self.pieces(1).map(as_avro).collect())
    }

    /// The bodies of OTLP requests. The first call is slow.
    pub fn otlp(&self) -> &[Vec<u8>] {
        let requests = self.pieces(POINTS_PER_REQUEST).map(otlp::logs_request);
        self.otlp.get_or_init(|| requests.collect())
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        tally.add(&self.text);
        tally
    }
}

/// A point's device, object and time.
fn place(serial: u64) -> (u64, u64, u64) {
    let (poll, device) = (serial / 100 / DEVICES, serial / 100 % DEVICES + 1);
    let time = FIRST_POLL + poll * 60 + device * 60 / (DEVICES + 1);
    (device, device * 10 + serial / 10 % 10, time)
}

fn as_avro(point: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for field in sdp_formats::json::members(point) {
        let number = || str::from_utf8(field.value).unwrap().parse::<u64>().unwrap();
        match field.value {
            [b'"', text @ .., b'"'] => {
                wire::put_varint(&mut out, 2 * text.len() as u64);
                out.extend_from_slice(text);
            }
            _ if field.name == b"time" => out.extend((number() as f64).to_le_bytes()),
            _ => wire::put_varint(&mut out, 2 * number()),
        }
    }
    out
}
