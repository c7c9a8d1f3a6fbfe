//! Choosing among the addresses of a broker's name.
//!
//! librdkafka picks one at random, waits for it alone, and forgets a failure whenever it starts
//! again from the bootstrap servers. So it is told of only the address that answers first.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use libc::addrinfo;
use parking_lot::Mutex;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::{ClientConfig, ClientContext, bindings as c};

use crate::errors::creation_failure;
use crate::login::Native;

const SERVERS: &str = "bootstrap.servers";
/// A client connects to a bootstrap server, and then to a leader that may have the same name. Were
/// they to take the addresses in turn, the leader could get the same bad one every time.
const KEPT_FOR: Duration = Duration::from_secs(2);

static LATELY_CHOSEN: Mutex<Vec<(SocketAddr, Instant)>> = Mutex::new(Vec::new());

type Resolve = unsafe extern "C" fn(
    *const c_char,
    *const c_char,
    *const addrinfo,
    *mut *mut addrinfo,
    *mut c_void,
) -> c_int;

unsafe extern "C" {
    /// The crate's bindings lack it.
    fn rd_kafka_conf_set_resolve_cb(config: *mut c::rd_kafka_conf_t, resolve: Resolve);
}

/// The crate cannot give a client a resolver as that is made. So the client learns of its servers
/// only afterwards, and none of its threads looks a name up before then.
pub(crate) fn create<C: ClientContext, T: FromClientConfigAndContext<C> + Native>(
    mut config: ClientConfig,
    context: C,
) -> Result<T, String> {
    let servers = CString::new(config.get(SERVERS).unwrap_or_default());
    let servers = servers.map_err(|_| format!("{SERVERS} has a NUL character"))?;
    // This setting makes a server of each address, which needs the list at the client's creation.
    if (config.get("client.dns.lookup")).is_some_and(|it| it != "use_all_dns_ips") {
        return (config.create_with_context(context)).map_err(creation_failure);
    }
    config.remove(SERVERS);
    let client: T = (config.create_with_context(context)).map_err(creation_failure)?;
    // SAFETY: the configuration lives in the client. Only brokers' threads read the resolver, and
    // the second call starts the first of them.
    unsafe {
        rd_kafka_conf_set_resolve_cb(c::rd_kafka_conf(client.native()).cast_mut(), resolve);
        c::rd_kafka_brokers_add(client.native(), servers.as_ptr());
    }
    Ok(client)
}

/// It is called as `getaddrinfo` is, and then without a name, to free what was found.
unsafe extern "C" fn resolve(
    name: *const c_char,
    port: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
    _: *mut c_void,
) -> c_int {
    // SAFETY: librdkafka passes what those two calls of the C library take.
    unsafe {
        if name.is_null() {
            libc::freeaddrinfo(*found);
            return 0;
        }
        let chosen = choose(
            CStr::from_ptr(name),
            CStr::from_ptr(port),
            (*hints).ai_family,
        );
        let Some(chosen) = chosen else {
            return libc::getaddrinfo(name, port, hints, found);
        };
        // librdkafka's own flags would refuse `::1` on a host that has no other IPv6 address.
        let hints = addrinfo {
            ai_flags: libc::AI_NUMERICHOST,
            ..*hints
        };
        libc::getaddrinfo(chosen.as_ptr(), port, &hints, found)
    }
}

/// With `None` librdkafka meets the failure itself, and reports it in its usual words.
fn choose(name: &CStr, port: &CStr, family: c_int) -> Option<CString> {
    let peer = (name.to_str().ok()?, port.to_str().ok()?.parse().ok()?);
    let is_allowed = |address: &SocketAddr| match family {
        libc::AF_INET => address.is_ipv4(),
        libc::AF_INET6 => address.is_ipv6(),
        _ => true,
    };
    let addresses = Vec::from_iter(peer.to_socket_addrs().ok()?.filter(is_allowed));
    let chosen = match addresses[..] {
        [only] => only,
        _ => one_of(addresses)?,
    };
    CString::new(chosen.ip().to_string()).ok()
}

fn one_of(addresses: Vec<SocketAddr>) -> Option<SocketAddr> {
    let mut lately = LATELY_CHOSEN.lock();
    lately.retain(|(_, at)| at.elapsed() < KEPT_FOR);
    if let Some((address, _)) = lately.iter().find(|(it, _)| addresses.contains(it)) {
        return Some(*address);
    }
    drop(lately);
    let address = sdp_net::first_to_answer(addresses)?;
    LATELY_CHOSEN.lock().push((address, Instant::now()));
    Some(address)
}
