//! Whom a client trusts, and who it says it is.
//!
//! These hold their files' contents, not their paths. Settings therefore differ when a file has
//! changed, and a connection never depends on what a file holds at that moment.

use openssl::pkey::PKey;
use openssl::x509::X509;
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Secret, Section, Value};
use tokio_native_tls::{TlsConnector, native_tls};

/// Those of a `tls` section.
pub const TLS_KEYS: Keys = &["ca-file", "cert-file", "key-file", "server-name"];

/// By default the system's authorities vouch for the host's name, and the client has no certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// Whoever names the authorities means that no other may vouch, so the system's do not.
    pub authorities: Option<Authorities>,
    pub identity: Option<Identity>,
    /// The name that is asked for, and that the certificate must have, in place of the host's.
    pub server_name: Option<String>,
    pub verification: Verification,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verification {
    #[default]
    Full,
    /// The certificate must be vouched for, but may be for any name.
    AnyName,
    Nothing,
}

/// One or more certificates, in PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorities(String);

/// A client's certificate chain and its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    chain: String,
    key: Secret,
}

impl Authorities {
    pub fn read(file: &Value<'_>) -> Result<Self> {
        certificates(file).map(Self)
    }

    /// `None` if the text holds no certificate.
    pub fn in_pem(text: &[u8]) -> Option<Self> {
        certificates_in(text).map(Self)
    }
}

impl Identity {
    pub fn read(cert_file: &Value<'_>, key_file: &Value<'_>) -> Result<Self> {
        let chain = certificates(cert_file)?;
        let key = PKey::private_key_from_pem_passphrase(key_file.file_text()?.as_bytes(), b"")
            .map_err(|_| {
                key_file.error(
                    "the file holds no unencrypted PEM key; use a PEM private key without a \
                     password",
                )
            })?;
        let public = X509::from_pem(chain.as_bytes()).and_then(|first| first.public_key());
        match key.private_key_to_pem_pkcs8() {
            Ok(pem) if public.is_ok_and(|it| it.public_eq(&key)) => Ok(Self {
                chain,
                key: Secret::new(String::from_utf8_lossy(&pem)),
            }),
            _ => Err(key_file.error("this key does not match the client certificate")),
        }
    }
}

impl Tls {
    /// Reads a section with [`TLS_KEYS`].
    pub fn read(section: &Section<'_>) -> Result<Self> {
        section.allow_only(&[TLS_KEYS])?;
        let has_identity = section.mentions("cert-file") || section.mentions("key-file");
        let identity = || {
            Identity::read(
                &section.require("cert-file")?,
                &section.require("key-file")?,
            )
        };
        Ok(Self {
            authorities: section.read("ca-file", Authorities::read)?,
            identity: has_identity.then(identity).transpose()?,
            server_name: section.read("server-name", Value::string)?,
            verification: Verification::Full,
        })
    }

    pub(crate) fn connector(&self) -> Result<TlsConnector, native_tls::Error> {
        let mut builder = native_tls::TlsConnector::builder();
        if let Some(Authorities(pem)) = &self.authorities {
            for certificate in native_tls::Certificate::stack_from_pem(pem.as_bytes())? {
                builder.add_root_certificate(certificate);
            }
            builder.disable_built_in_roots(true);
        }
        if let Some(Identity { chain, key }) = &self.identity {
            let (chain, key) = (chain.as_bytes(), key.expose().as_bytes());
            builder.identity(native_tls::Identity::from_pkcs8(chain, key)?);
        }
        builder.danger_accept_invalid_certs(self.verification == Verification::Nothing);
        builder.danger_accept_invalid_hostnames(self.verification != Verification::Full);
        Ok(builder.build()?.into())
    }
}

fn certificates(file: &Value<'_>) -> Result<String> {
    certificates_in(file.file_text()?.as_bytes())
        .ok_or_else(|| file.error("the file holds no PEM certificate"))
}

/// Leaves out whatever else the text holds, which may be a key.
fn certificates_in(text: &[u8]) -> Option<String> {
    let all = X509::stack_from_pem(text).ok()?;
    let pem = Vec::from_iter(all.iter().flat_map(|it| it.to_pem().unwrap_or_default()));
    (!pem.is_empty()).then(|| String::from_utf8_lossy(&pem).into_owned())
}
