//! An HTTP server on loopback whose answers a test writes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};

use crate::Certificates;

#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub method: String,
    /// With its query.
    pub path: String,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Without its gzip.
    pub body: Vec<u8>,
}

impl Asked {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.to_string(),
        }
    }
}

/// It stops when it is dropped.
pub struct StandIn {
    pub address: SocketAddr,
    is_stopped: Arc<AtomicBool>,
}

impl StandIn {
    pub fn start(answer: impl Fn(Asked) -> Reply + Send + Sync + 'static) -> Self {
        Self::serving(move |stream| serve(stream, &answer))
    }

    /// It wants a client's certificate too.
    pub fn start_with_tls(
        certificates: &Certificates,
        answer: impl Fn(Asked) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let demand = SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT;
        Self::serving_tls(certificates, demand, answer)
    }

    pub fn start_with_tls_for_anyone(
        certificates: &Certificates,
        answer: impl Fn(Asked) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::serving_tls(certificates, SslVerifyMode::NONE, answer)
    }

    fn serving_tls(
        certificates: &Certificates,
        demand: SslVerifyMode,
        answer: impl Fn(Asked) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        tls.set_certificate_chain_file(&certificates.server_cert)
            .unwrap();
        tls.set_private_key_file(&certificates.server_key, SslFiletype::PEM)
            .unwrap();
        tls.set_ca_file(&certificates.ca).unwrap();
        tls.set_verify(demand);
        Self::start_behind(tls.build(), answer)
    }

    pub(crate) fn start_behind(
        tls: SslAcceptor,
        answer: impl Fn(Asked) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::serving(move |stream| serve(tls.accept(stream).ok()?, &answer))
    }

    fn serving(serve: impl Fn(TcpStream) -> Option<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = Self {
            address: listener.local_addr().unwrap(),
            is_stopped: Arc::default(),
        };
        let (serve, is_stopped) = (Arc::new(serve), own.is_stopped.clone());
        thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !is_stopped.load(SeqCst))
            {
                let serve = serve.clone();
                thread::spawn(move || serve(stream));
            }
        });
        own
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.is_stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(stream: impl Read + Write, answer: &dyn Fn(Asked) -> Reply) -> Option<()> {
    let mut input = BufReader::new(stream);
    loop {
        let mut lines = input
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty());
        let first = lines.next()?;
        let mut words = first.split(' ').map(String::from);
        let header = |line: String| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let mut asked = Asked {
            method: words.next()?,
            path: words.next()?,
            headers: lines.filter_map(header).collect(),
            body: Vec::new(),
        };
        let mut body = vec![0; asked.header("content-length").unwrap_or("0").parse().ok()?];
        input.read_exact(&mut body).ok()?;
        match asked.header("content-encoding") {
            Some("gzip") => {
                _ = flate2::read::GzDecoder::new(&*body)
                    .read_to_end(&mut asked.body)
                    .ok()?
            }
            _ => asked.body = body,
        }
        let is_head = asked.method == "HEAD";
        let Reply {
            status,
            headers,
            body,
        } = answer(asked);
        let headers: String = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let (length, body) = (body.len(), if is_head { "" } else { &body });
        let reply =
            format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
        input.get_mut().write_all(reply.as_bytes()).ok()?;
    }
}
