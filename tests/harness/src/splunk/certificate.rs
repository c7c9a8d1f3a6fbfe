//! A certificate like the one that Splunk makes for itself when it is installed.

use std::fs;
use std::path::Path;

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::{X509, X509Name};

type Identity = (X509, PKey<Private>);

/// It is of version 1, so it has no alternative name, and its authority is sent along with it.
/// The authority's certificate is written to `ca_file`.
pub fn stock_tls(ca_file: &Path) -> Result<SslAcceptor, ErrorStack> {
    let authority = issue("SplunkCommonCA", "Splunk", None)?;
    let (cert, key) = issue("SplunkServerDefaultCert", "SplunkUser", Some(&authority))?;
    fs::write(ca_file, authority.0.to_pem()?).unwrap();
    let mut tls = SslAcceptor::mozilla_intermediate(SslMethod::tls())?;
    tls.set_certificate(&cert)?;
    tls.add_extra_chain_cert(authority.0)?;
    tls.set_private_key(&key)?;
    Ok(tls.build())
}

fn issue(
    common_name: &str,
    organisation: &str,
    issuer: Option<&Identity>,
) -> Result<Identity, ErrorStack> {
    let (key, mut name) = (PKey::from_rsa(Rsa::generate(2048)?)?, X509Name::builder()?);
    name.append_entry_by_text("CN", common_name)?;
    name.append_entry_by_text("O", organisation)?;
    let (name, mut cert) = (name.build(), X509::builder()?);
    cert.set_subject_name(&name)?;
    cert.set_issuer_name(issuer.map_or(&name, |it| it.0.subject_name()))?;
    cert.set_pubkey(&key)?;
    cert.set_not_before(&*Asn1Time::from_unix(0)?)?;
    cert.set_not_after(&*Asn1Time::days_from_now(1095)?)?;
    cert.sign(issuer.map_or(&key, |it| &it.1), MessageDigest::sha256())?;
    Ok((cert.build(), key))
}
