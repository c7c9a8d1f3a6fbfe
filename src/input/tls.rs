//! Optional TLS for both listeners.

use std::io;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Context;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslAcceptor, SslMethod};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use tokio_util::either::Either;

use crate::config::ServerTls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub type Stream = Either<TcpStream, SslStream<TcpStream>>;

/// Offers TLS 1.2 and 1.3.
#[derive(Clone)]
pub struct Acceptor(SslAcceptor);

impl Acceptor {
    pub fn new(settings: &ServerTls) -> anyhow::Result<Self> {
        let ServerTls { chain, key } = settings;
        let (cert_file, key_file) = (chain.path().display(), key.path().display());
        let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        builder
            .set_certificate_chain_file(chain.lasting_path())
            .with_context(|| format!("cannot load a PEM certificate from {cert_file}"))?;
        // Without a passphrase to try, OpenSSL would stop and prompt for one.
        let key = PKey::private_key_from_pem_passphrase(key.bytes(), b"").with_context(|| {
            format!("{key_file} must be a PEM private key without a passphrase")
        })?;
        builder
            .set_private_key(&key)
            .and_then(|()| builder.check_private_key())
            .with_context(|| format!("{key_file} is not the key of the certificate {cert_file}"))?;
        Ok(Self(builder.build()))
    }
}

/// What a connection's session and its record under way take.
pub fn memory_bytes(has_tls: bool) -> usize {
    usize::from(has_tls) * 30 * 1024
}

/// Completes the handshake, if there is an acceptor. `None` if the peer left without a word, as a
/// probe of the port does: nobody was refused.
pub async fn accept(acceptor: Option<&Acceptor>, tcp: TcpStream) -> io::Result<Option<Stream>> {
    let Some(Acceptor(acceptor)) = acceptor else {
        return Ok(Some(Either::Left(tcp)));
    };
    let handshake = async {
        if matches!(tcp.peek(&mut [0]).await, Ok(0) | Err(_)) {
            return Ok(None);
        }
        let mut stream = SslStream::new(Ssl::new(acceptor.context())?, tcp)?;
        (Pin::new(&mut stream).accept().await)
            .map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))?;
        Ok(Some(Either::Right(stream)))
    };
    tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake)
        .await
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the TLS handshake timed out"))?
}
