//! Hosts and ports as people write them. No name is ever looked up.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use url::Url;

#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    /// In lower case, and without an IPv6 address's brackets.
    pub host: String,
    pub port: Option<u16>,
}

/// `host`, `host:port` or `[v6]:port`, with or without a scheme in front.
pub fn parse(text: &str) -> Option<Address> {
    let bare = text.split_once("://").map_or(text, |(_, rest)| rest);
    let bare = bare.trim_end_matches('/');
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:[]".contains(c);
    if !bare.chars().all(is_plain) || bare.ends_with(':') {
        return None;
    }
    of_url(&format!("tcp://{bare}"))
}

pub fn of_url(text: &str) -> Option<Address> {
    let url = Url::parse(text).ok()?;
    let host = url
        .host_str()?
        .trim_matches(['[', ']'])
        .to_ascii_lowercase();
    let port = url.port();
    (!host.is_empty()).then_some(Address { host, port })
}

impl Address {
    pub fn ip(&self) -> Option<IpAddr> {
        match self.host.as_str() {
            "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
            host => host.parse().ok(),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.ip().is_some_and(|ip| ip.is_loopback())
    }

    /// Whether connecting here reaches a listener of this machine that is bound to `listen`.
    pub fn reaches(&self, listen: SocketAddr) -> bool {
        if self.port != Some(listen.port()) {
            return false;
        }
        if listen.ip().is_unspecified() {
            return self.is_this_machine();
        }
        let any_loopback =
            self.host == "localhost" || self.ip().is_some_and(|ip| ip.is_unspecified());
        self.ip() == Some(listen.ip()) || (any_loopback && listen.ip().is_loopback())
    }

    fn is_this_machine(&self) -> bool {
        match self.ip() {
            // Only an address of this machine can be bound. Nothing is sent.
            Some(ip) => UdpSocket::bind((ip, 0)).is_ok(),
            None => {
                let system = rustix::system::uname();
                self.host == "host.containers.internal"
                    || (system.nodename().to_bytes()).eq_ignore_ascii_case(self.host.as_bytes())
            }
        }
    }
}
