//! Whom a Pulsar publisher trusts, and the certificate that it shows.

use std::path::PathBuf;

use sdp_destination::table::Table;
use sdp_net::{Authorities, Identity, Tls, Verification};
use sdp_settings::{Result, Section, Value};

const AUTHORITIES: &str = "tlsTrustCertsFilePath";
const CERTIFICATE: &str = "tlsCertificateFilePath";
const KEY: &str = "tlsKeyFilePath";
/// The Java client's other way to name authorities.
pub const USE_TRUST_STORE: &str = "useKeyStoreTls";
pub const TRUST_STORE: &str = "tlsTrustStorePath";

#[derive(Clone, Debug, PartialEq)]
pub struct PulsarTls {
    pub contents: Tls,
    /// Why the authorities that were named cannot be used. A start outlives that, but nothing
    /// connects, so that the token goes to no server that they would not vouch for.
    fault: Option<String>,
    authorities_file: Option<PathBuf>,
    pub(super) certificate_file: Option<PathBuf>,
}

/// The settings that name a client's certificate and its key.
pub struct CertificateFiles<'a> {
    pub certificate: Value<'a>,
    pub key: Value<'a>,
}

impl PulsarTls {
    pub(crate) fn usable(&self) -> Result<&Tls, String> {
        self.fault.clone().map_or(Ok(&self.contents), Err)
    }

    pub(super) fn describe(&self, table: &mut Table) {
        let [authorities, certificate] = [&self.authorities_file, &self.certificate_file]
            .map(|file| file.as_ref().map(|path| path.display()));
        table.optional(AUTHORITIES, authorities);
        table.optional(CERTIFICATE, certificate);
        let verification = self.contents.verification;
        let is_name_checked = verification == Verification::Full;
        table.row("tlsHostnameVerificationEnable", is_name_checked);
        let is_insecure = verification == Verification::Nothing;
        table.row("tlsAllowInsecureConnection", is_insecure);
    }
}

/// `login` is the certificate that `authParams` names. It counts before the other.
pub fn read<'a>(
    client: &Section<'a>,
    is_on: bool,
    login: Option<CertificateFiles<'a>>,
) -> Result<Option<PulsarTls>> {
    let verification = verification(client)?;
    if !is_on {
        let advice = "TLS is off; turn it on with a `serviceUrl` of pulsar+ssl://HOST:6651";
        for key in [AUTHORITIES, CERTIFICATE] {
            (client.filled(key).ok().flatten()).inspect(|file| file.notice(advice));
        }
        return login.map_or(Ok(None), |files| Err(files.certificate.error(advice)));
    }
    let authorities = authorities(client).inspect_err(|it| client.reader.refuse(it.clone()));
    let certificate = match login {
        Some(files) => Some(identity(&files)?),
        // Earlier versions ignored these two keys, so a fault in them stops no start.
        None => (client.reader).or_refuse(certificate_beside_login(client), || None),
    };
    let fault = authorities.as_ref().err().map(|it| it.message.clone());
    let (authorities_file, authorities) = authorities.unwrap_or_default().unzip();
    let (certificate_file, identity) = certificate.unzip();
    Ok(Some(PulsarTls {
        contents: Tls {
            authorities,
            identity,
            server_name: None,
            verification,
        },
        fault,
        authorities_file,
        certificate_file,
    }))
}

fn verification(client: &Section) -> Result<Verification> {
    let is_name_checked = client.read("tlsHostnameVerificationEnable", Value::boolean)?;
    let is_insecure = client.read("tlsAllowInsecureConnection", allow_insecure)?;
    Ok(match (is_insecure, is_name_checked) {
        (Some(true), _) => Verification::Nothing,
        (_, Some(false)) => Verification::AnyName,
        _ => Verification::Full,
    })
}

fn allow_insecure(value: &Value) -> Result<bool> {
    let allowed = value.boolean()?;
    if allowed {
        value.notice("the broker's certificate is not checked, so anyone can pose as the broker");
    }
    Ok(allowed)
}

/// Those that replace the system's, and their file.
fn authorities(client: &Section) -> Result<Option<(PathBuf, Authorities)>> {
    if let Some(file) = client.filled(AUTHORITIES)? {
        return Ok(Some((file.path()?, Authorities::read(&file)?)));
    }
    let is_used = client.read(USE_TRUST_STORE, Value::boolean) == Ok(Some(true));
    match client.filled(TRUST_STORE) {
        Ok(Some(store)) if is_used => Err(store.error(
            "a Java trust store cannot be read; convert it with `keytool -list -rfc -keystore \
             STORE > ca.pem`, and set `tlsTrustCertsFilePath` to that file",
        )),
        _ => Ok(None),
    }
}

fn certificate_beside_login(client: &Section) -> Result<Option<(PathBuf, Identity)>> {
    match (client.filled(CERTIFICATE)?, client.filled(KEY)?) {
        (Some(certificate), Some(key)) => {
            identity(&CertificateFiles { certificate, key }).map(Some)
        }
        (Some(_), None) => Err(client.missing(KEY)),
        (None, Some(_)) => Err(client.missing(CERTIFICATE)),
        (None, None) => Ok(None),
    }
}

fn identity(files: &CertificateFiles) -> Result<(PathBuf, Identity)> {
    let identity = Identity::read(&files.certificate, &files.key)?;
    Ok((files.certificate.path()?, identity))
}
