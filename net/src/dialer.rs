//! From a host's name to an open connection.

use std::cmp::Reverse;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper_util::client::proxy::matcher::Matcher;
use sdp_formats::text::printable;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use tokio_native_tls::TlsConnector;

use crate::addresses::{Failure, USED_BY_ANY_DIALER, Used, race};
use crate::proxy::{Hop, Proxy};
use crate::stream::{Endpoint, Stream};
use crate::tls::Tls;
use crate::waits::Waits;

/// An idle connection whose peer is gone ends within half a minute, and a firewall sees traffic.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);

/// Opens the sockets of one connection to a destination. Its clones are the same dialer.
///
/// It keeps to an address that it has used. A new dialer begins with the address that any used
/// longest ago, so replacing a connection also leaves a node that answers but does not work.
#[derive(Clone)]
pub struct Dialer(Arc<Shared>);

struct Shared {
    server_tls: LazyTls,
    proxy_tls: LazyTls,
    proxies: Matcher,
    waits: Waits,
    used: Used,
    /// How long the peer may take none of what was sent, before the kernel ends the connection.
    max_stall: Option<Duration>,
}

/// Loading the system's authorities takes time and memory, which a plain connection should not pay.
struct LazyTls {
    settings: Tls,
    connector: OnceLock<Result<TlsConnector, String>>,
}

impl Dialer {
    /// Its connections outlast a peer that stops reading, since that is how some brokers throttle.
    pub fn new(tls: &Tls, proxy: &Proxy, waits: &Waits) -> Self {
        Self::with_max_stall(tls, proxy, waits, None)
    }

    pub(crate) fn with_max_stall(
        tls: &Tls,
        proxy: &Proxy,
        waits: &Waits,
        max_stall: Option<Duration>,
    ) -> Self {
        Self(Arc::new(Shared {
            server_tls: LazyTls::new(tls.clone()),
            proxy_tls: LazyTls::new(Tls::default()),
            proxies: proxy.matcher(),
            waits: waits.clone(),
            used: Used::default(),
            max_stall,
        }))
    }

    pub fn waits(&self) -> &Waits {
        &self.0.waits
    }

    /// An error names the step that failed, the host and the cause.
    ///
    /// The future is boxed, so that it is compiled here and not in each crate that awaits it.
    pub fn dial<'a>(&'a self, server: &'a Endpoint) -> BoxFuture<'a, Result<Stream, String>> {
        Box::pin(async move {
            let Shared {
                server_tls, waits, ..
            } = &*self.0;
            let Some(hop) = self.hop_towards(server)? else {
                return self.reach(server, &server.to_string(), server_tls).await;
            };
            let tunnel = hop.tunnel(self.reach_proxy(&hop).await?, server);
            let what = format!("the request to the proxy {} for a tunnel", hop.endpoint);
            let tunnel = waits.within(what, tunnel).await??;
            (server_tls.secure(tunnel, server, &server.to_string(), waits)).await
        })
    }

    pub(crate) fn hop_towards(&self, server: &Endpoint) -> Result<Option<Hop>, String> {
        Hop::towards(server, &self.0.proxies)
    }

    pub(crate) async fn reach_proxy(&self, hop: &Hop) -> Result<Stream, String> {
        let called = format!("the proxy {}", hop.endpoint);
        self.reach(&hop.endpoint, &called, &self.0.proxy_tls).await
    }

    /// The handshake is part of the race, since a balancer accepts connections for a dead node.
    async fn reach(&self, peer: &Endpoint, called: &str, tls: &LazyTls) -> Result<Stream, String> {
        let Shared { waits, used, .. } = &*self.0;
        let lookup = lookup_host((peer.host.clone(), peer.port));
        let what = format!("the DNS lookup of {}", peer.host);
        let mut addresses: Vec<SocketAddr> = (waits.within(what, lookup).await?)
            .map_err(|error| format!("cannot find the address of {called}: {error}"))?
            .collect();
        addresses
            .sort_by_cached_key(|it| (Reverse(used.recency(it)), USED_BY_ANY_DIALER.recency(it)));

        let mut attempts = Vec::new();
        for address in addresses {
            attempts.push(self.attempt(address, peer, called, tls).boxed());
        }
        let (address, stream) = race(attempts).await?;
        used.note(address);
        USED_BY_ANY_DIALER.note(address);
        Ok(stream)
    }

    async fn attempt(
        &self,
        address: SocketAddr,
        peer: &Endpoint,
        called: &str,
        tls: &LazyTls,
    ) -> Result<(SocketAddr, Stream), Failure> {
        let called = match address.ip().to_string() == peer.host {
            true => called.to_owned(),
            false => format!("{called} ({})", address.ip()),
        };
        let what = format!("the connection to {called}");
        let tcp = self.waits().within(what, self.open(address)).await;
        let tcp = (tcp.map_err(Failure::Unreached)?)
            .map_err(|it| Failure::Unreached(format!("cannot connect to {called}: {it}")))?;
        let stream = tls
            .secure(Stream::new(tcp), peer, &called, self.waits())
            .await;
        Ok((address, stream.map_err(Failure::Reached)?))
    }

    async fn open(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let tcp = TcpStream::connect(address).await?;
        // Or the tail of each message would wait for the peer's delayed ACK, 40 ms or more.
        tcp.set_nodelay(true)?;
        let socket = SockRef::from(&tcp);
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_tcp_user_timeout(self.0.max_stall)?;
        Ok(tcp)
    }
}

impl LazyTls {
    fn new(settings: Tls) -> Self {
        Self {
            settings,
            connector: OnceLock::new(),
        }
    }

    /// Returns the stream as it is if the peer speaks no TLS.
    async fn secure(
        &self,
        stream: Stream,
        peer: &Endpoint,
        called: &str,
        waits: &Waits,
    ) -> Result<Stream, String> {
        if !peer.is_tls {
            return Ok(stream);
        }
        let unusable = |error| format!("cannot set up TLS: {error}");
        let connector =
            (self.connector).get_or_init(|| self.settings.connector().map_err(unusable));
        let name = self.settings.server_name.as_ref().unwrap_or(&peer.host);
        let handshake = connector.as_ref()?.connect(name, stream);
        let what = format!("the TLS handshake with {called}");
        match waits.within(what.clone(), handshake).await? {
            Ok(stream) => Ok(Stream::new(stream)),
            // Only the outermost error says why a certificate was refused.
            Err(error) => Err(printable(&format!("{what} failed: {error}"))),
        }
    }
}
