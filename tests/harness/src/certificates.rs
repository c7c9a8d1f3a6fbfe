//! A throw-away certificate authority.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

/// PEM files. The server's and the client's certificates name `localhost`, `127.0.0.1` and the
/// gateway.
#[derive(Clone, Debug)]
pub struct Certificates {
    pub ca: PathBuf,
    pub server_cert: PathBuf,
    pub server_key: PathBuf,
    pub client_cert: PathBuf,
    pub client_key: PathBuf,
}

impl Certificates {
    /// It is as long as `127.0.0.1`, so that it can take its place in a broker's answer.
    pub const GATEWAY_NAME: &str = "gate.test";

    /// Writes a new authority's files into `folder`.
    pub fn create(folder: &Path) -> Self {
        Self::lasting(folder, 365)
    }

    /// With fewer than 0 days they have expired.
    pub fn lasting(folder: &Path, days: i64) -> Self {
        let now = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed();
        let issue = |name, issuer| issue(name, issuer, now + days * 86_400);
        let write = |name: &str, pem: Result<Vec<u8>, ErrorStack>| {
            let path = folder.join(name);
            fs::write(&path, pem.unwrap()).unwrap();
            path
        };
        let authority = issue("test authority", None).unwrap();
        let server = issue("localhost", Some(&authority)).unwrap();
        let client = issue("test client", Some(&authority)).unwrap();
        Self {
            ca: write("ca.pem", authority.cert.to_pem()),
            server_cert: write("server.pem", server.cert.to_pem()),
            server_key: write("server.key", server.key.private_key_to_pem_pkcs8()),
            client_cert: write("client.pem", client.cert.to_pem()),
            client_key: write("client.key", client.key.private_key_to_pem_pkcs8()),
        }
    }
}

struct Identity {
    cert: X509,
    key: PKey<Private>,
}

fn issue(
    common_name: &str,
    issuer: Option<&Identity>,
    expires_at: i64,
) -> Result<Identity, ErrorStack> {
    let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
    let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
    let mut name = X509Name::builder()?;
    name.append_entry_by_nid(Nid::COMMONNAME, common_name)?;
    let name = name.build();

    let mut cert = X509::builder()?;
    cert.set_version(2)?;
    cert.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
    cert.set_subject_name(&name)?;
    cert.set_issuer_name(issuer.map_or(&name, |issuer| issuer.cert.subject_name()))?;
    cert.set_pubkey(&key)?;
    cert.set_not_before(&*Asn1Time::from_unix(0)?)?;
    cert.set_not_after(&*Asn1Time::from_unix(expires_at)?)?;
    let extension = match issuer {
        None => BasicConstraints::new().critical().ca().build()?,
        Some(issuer) => SubjectAlternativeName::new()
            .dns("localhost")
            .dns(Certificates::GATEWAY_NAME)
            .ip("127.0.0.1")
            .build(&cert.x509v3_context(Some(&issuer.cert), None))?,
    };
    cert.append_extension(extension)?;
    cert.sign(
        issuer.map_or(&key, |issuer| &issuer.key),
        MessageDigest::sha256(),
    )?;
    Ok(Identity {
        cert: cert.build(),
        key,
    })
}
