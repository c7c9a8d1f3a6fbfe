//! Where a connection goes, and what carries its bytes.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, io};

use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A host and a port, and whether TLS is spoken there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A name, or an IP address without brackets.
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl Endpoint {
    /// `host` may be an IPv6 address in brackets, as a URL has it.
    pub fn new(host: &str, port: u16, is_tls: bool) -> Self {
        Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            is_tls,
        }
    }

    /// `None` unless the URL is one of HTTP or HTTPS.
    pub(crate) fn of_uri(uri: &http::Uri) -> Option<Self> {
        let (usual_port, is_tls) = match uri.scheme_str()? {
            "http" => (80, false),
            "https" => (443, true),
            _ => return None,
        };
        let port = uri.port_u16().unwrap_or(usual_port);
        Some(Self::new(uri.host()?, port, is_tls))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

pub(crate) trait Duplex: AsyncRead + AsyncWrite + fmt::Debug + Send {}
impl<T: AsyncRead + AsyncWrite + fmt::Debug + Send> Duplex for T {}

/// An open connection, with whatever tunnel and TLS it needed.
#[derive(Debug)]
pub struct Stream {
    inner: Pin<Box<dyn Duplex>>,
    /// Its peer is a proxy that forwards HTTP requests, which must then have their whole URL.
    is_for_forwarding: bool,
}

impl Stream {
    pub(crate) fn new(inner: impl Duplex + 'static) -> Self {
        Self {
            inner: Box::pin(inner),
            is_for_forwarding: false,
        }
    }

    pub(crate) fn for_forwarding(mut self) -> Self {
        self.is_for_forwarding = true;
        self
    }
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_for_forwarding)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.inner.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.inner.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.inner.as_mut().poll_write_vectored(context, slices)
    }

    /// Otherwise hyper would copy each body into a buffer of its own.
    fn is_write_vectored(&self) -> bool {
        self.inner.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.as_mut().poll_shutdown(context)
    }
}
