//! How many connections the Kafka listener can have: `max-connections`, unless memory or the limit
//! on open files allows fewer. A connection within that number never takes another's place.

use bytesize::ByteSize;
use rustix::process::{Resource, getrlimit, setrlimit};
use sdp_engine::Memory;

use super::memory::{kafka_connection_bytes, own_connection_bytes};
use super::tls;
use crate::config::{Config, KafkaListener};

/// The most that a connection takes without TLS: its buffers, its task and its producer's history.
pub const PLAIN_CONNECTION_BYTES: usize = 24 * 1024;
/// However small the memory, as many connections fit as would if each took this much more and HTTP
/// took nothing. Sites have chosen their `max-memory` by that number.
const HTTP_BYTES_PER_CONNECTION: usize = 8 * 1024;
/// A listener may have one in so many. Most are left to the queues, the brokers and the others.
const FILES_PER_CONNECTION: u64 = 4;
/// Enough for the largest `max-connections`.
const MOST_OPEN_FILES: u64 = 1 << 18;
const MEMORY_STEP_BYTES: usize = 16 << 20;

/// What a Kafka listener's settings ask for.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub connections: usize,
    pub bytes_each: usize,
}

impl Demand {
    pub fn of(kafka: &KafkaListener) -> Self {
        Self {
            connections: kafka.max_connections(),
            bytes_each: PLAIN_CONNECTION_BYTES + tls::memory_bytes(kafka.tls.is_some()),
        }
    }

    /// How many of them `memory` holds.
    pub fn within(self, memory: Memory) -> usize {
        let least = own_connection_bytes(memory) / (self.bytes_each + HTTP_BYTES_PER_CONNECTION);
        let fitting = kafka_connection_bytes(memory) / self.bytes_each.max(1);
        self.connections.min(fitting.max(least))
    }

    /// How many may be open, and a clause that names that limit and says how to raise it.
    pub fn limit(self, memory: Memory, open_files: u64) -> (usize, String) {
        let (wanted, in_memory) = (self.connections, self.within(memory));
        let by_files = connections_within(open_files);
        if by_files < in_memory {
            (by_files, self.lack_of_files(open_files))
        } else if in_memory < wanted {
            let clause = format!(
                "forwarder.max-memory has room for only {in_memory} of the {wanted} connections of \
                 forwarder.kafka.max-connections; set the max-memory that `check` asks for, and \
                 restart"
            );
            (in_memory, clause)
        } else {
            let clause = format!(
                "forwarder.kafka.max-connections is {wanted}, and all are in use; raise it, \
                 allowing two connections for each SDP publisher"
            );
            (wanted, clause)
        }
    }

    fn lack_of_files(self, open_files: u64) -> String {
        format!(
            "the limit of {open_files} open files allows only {} of the {} connections of \
             forwarder.kafka.max-connections; raise it to {} (`LimitNOFILE` under systemd, \
             otherwise `ulimit -n`), and restart",
            connections_within(open_files),
            self.connections,
            self.connections as u64 * FILES_PER_CONNECTION
        )
    }

    fn share_out(self, max_bytes: usize, publishers: usize) -> Memory {
        let memory = Memory::within(max_bytes);
        let needed_bytes = self.connections * self.bytes_each;
        let lacking_bytes = needed_bytes.saturating_sub(kafka_connection_bytes(memory));
        memory.with_connections(lacking_bytes, publishers)
    }
}

/// How a start with `config` shares out `max-memory`.
pub fn memory_of(config: &Config) -> Memory {
    let demand = config.kafka.as_ref().map(Demand::of).unwrap_or_default();
    demand.share_out(config.max_memory_bytes, config.publishers.len())
}

/// `max-connections`, as `check` shows it.
pub fn describe(kafka: &KafkaListener, config: &Config) -> String {
    let wanted = kafka.max_connections();
    match Demand::of(kafka).within(memory_of(config)) {
        fitting if fitting < wanted => format!("{wanted}, but max-memory has room for {fitting}"),
        _ => wanted.to_string(),
    }
}

/// What keeps the listener below `max-connections` in a service with this memory and this limit.
pub fn warnings(config: &Config, memory: Memory, open_files: u64) -> Vec<String> {
    let Some(kafka) = &config.kafka else {
        return Vec::new();
    };
    let (demand, mut warnings) = (Demand::of(kafka), Vec::new());
    let (wanted, in_memory) = (demand.connections, demand.within(memory));
    // One host's own SDP needs a handful, so a small `max-memory` beside it is no fault.
    let expects_many = kafka.written_max_connections.is_some() || !kafka.listen.ip().is_loopback();
    if in_memory < wanted && expects_many {
        let fits = |bytes: &usize| {
            demand.within(demand.share_out(*bytes, config.publishers.len())) == wanted
        };
        let larger =
            (config.max_memory_bytes / MEMORY_STEP_BYTES + 1..).map(|it| it * MEMORY_STEP_BYTES);
        let enough = [config.max_memory_bytes]
            .into_iter()
            .chain(larger)
            .find(fits);
        let advice = match enough.filter(|&it| it != config.max_memory_bytes) {
            Some(bytes) => format!("set it to {}MiB, or lower max-connections", bytes >> 20),
            None => "restart the service to divide the memory again".into(),
        };
        warnings.push(format!(
            "forwarder.max-memory has room for only {in_memory} of the {wanted} connections of \
             forwarder.kafka.max-connections, at {} each; {advice}",
            ByteSize(demand.bytes_each as u64)
        ));
    }
    if connections_within(open_files) < wanted {
        warnings.push(demand.lack_of_files(open_files));
    }
    warnings
}

pub fn connections_within(open_files: u64) -> usize {
    (open_files / FILES_PER_CONNECTION).clamp(1, MOST_OPEN_FILES) as usize
}

/// This process's limit on open files.
pub fn open_files() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// A shell's usual limit of 1024 is there for programs that use `select`, and anyone may raise it
/// as far as the hard limit. If that fails, the warnings tell of the limit that is left.
pub fn allow_more_open_files() {
    let mut limit = getrlimit(Resource::Nofile);
    let most = MOST_OPEN_FILES.min(limit.maximum.unwrap_or(u64::MAX));
    limit.current = limit.current.map(|current| current.max(most));
    _ = setrlimit(Resource::Nofile, limit);
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const MANY_FILES: u64 = 1 << 20;

    fn config(forwarder: &str, has_tls: bool) -> Config {
        let output = "output: {publishers: [{name: out, type: file, path: out}]}";
        let text = format!("forwarder: {{{forwarder}}}\n{output}");
        let mut config = crate::config::parse(&text, Path::new("config.yml")).unwrap();
        let empty = sdp_settings::Contents::read(Path::new("/dev/null")).unwrap();
        config.kafka.as_mut().unwrap().tls = has_tls.then(|| crate::config::ServerTls {
            chain: empty.clone(),
            key: empty,
        });
        config
    }

    fn warnings_at_a_start(config: &Config, open_files: u64) -> String {
        warnings(config, memory_of(config), open_files).join("\n")
    }

    #[test]
    fn the_default_memory_holds_the_default_connections_with_tls_or_without() {
        for has_tls in [false, true] {
            let config = config("", has_tls);
            let demand = Demand::of(config.kafka.as_ref().unwrap());
            assert_eq!(demand.limit(memory_of(&config), 4096).0, 1024);
        }
    }

    #[test]
    fn a_small_memory_holds_as_many_producers_as_it_always_has() {
        for (mebibytes, has_tls, least) in [(64, true, 20), (96, true, 53), (64, false, 40)] {
            let config = config(&format!("max-memory: {mebibytes}MiB"), has_tls);
            let (demand, memory) = (
                Demand::of(config.kafka.as_ref().unwrap()),
                memory_of(&config),
            );
            assert_eq!(demand.within(memory), least);
            assert!(least * demand.bytes_each <= own_connection_bytes(memory) / 8 * 7);
        }
    }

    #[test]
    fn the_advised_memory_is_the_least_step_that_holds_them_all() {
        for (connections, has_tls) in [(200, false), (1024, true), (9000, false), (65_536, true)] {
            let warning = |mebibytes: usize| {
                let kafka = format!("kafka: {{max-connections: {connections}}}");
                let config = config(&format!("max-memory: {mebibytes}MiB, {kafka}"), has_tls);
                warnings_at_a_start(&config, MANY_FILES)
            };
            let first = warning(64);
            let advised = first
                .split("set it to ")
                .nth(1)
                .unwrap()
                .split("MiB")
                .next();
            let advised: usize = advised.unwrap().parse().unwrap();
            assert_eq!(warning(advised), "");
            assert_ne!(warning(advised - 16), "");
        }
    }

    #[test]
    fn a_small_memory_is_warned_of_only_where_many_connections_are_expected() {
        let beside_sdp = config("max-memory: 64MiB", false);
        assert_eq!(warnings_at_a_start(&beside_sdp, MANY_FILES), "");
        assert_eq!(memory_of(&beside_sdp), Memory::within(64 << 20));
        let central = config("max-memory: 64MiB, kafka: {listen: '0.0.0.0:9'}", false);
        let both = warnings_at_a_start(&central, 1024);
        assert!(both.contains("max-memory has room for only") && both.contains("raise it to 4096"));
    }

    #[test]
    fn tls_that_a_reload_brings_has_room_for_all_only_after_a_restart() {
        let (started, reloaded) = (
            config("", false),
            config("kafka: {max-connections: 1024}", true),
        );
        let warning = warnings(&reloaded, memory_of(&started), MANY_FILES).concat();
        assert!(
            warning.ends_with("restart the service to divide the memory again"),
            "{warning}"
        );
    }
}
