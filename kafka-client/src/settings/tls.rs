//! TLS properties: Java's key stores, and what goes together.

use sdp_settings::{Result, Value};

use super::properties::{Properties, drop_family};

const JKS_MAGIC: &[u8] = &[0xfe, 0xed, 0xfe, 0xed];

pub fn translate(given: &mut Properties, is_on: bool) -> Result<()> {
    if !is_on {
        drop_family(given, "ssl.", "`security.protocol` is not SSL or SASL_SSL");
        return Ok(());
    }
    // A store's contents tell its type, and one in PEM has no password.
    for name in ["ssl.truststore.type", "ssl.keystore.type"] {
        given.remove(name);
    }
    if let Some(password) = given.remove("ssl.truststore.password") {
        password.unused();
    }
    trust_store(given)?;
    key_store(given)?;
    find_system_authorities(given);
    let either = |names: [&str; 2]| names.iter().find_map(|name| given.get(*name));
    match (
        either(["ssl.certificate.location", "ssl.certificate.pem"]),
        either(["ssl.key.location", "ssl.key.pem"]),
    ) {
        (Some(only), None) => {
            return Err(only.error("the client certificate needs its key; set `ssl.key.location`"));
        }
        (None, Some(only)) => {
            return Err(
                only.error("the client key needs its certificate; set `ssl.certificate.location`")
            );
        }
        _ => {}
    }
    if let Some(value) = given.get("enable.ssl.certificate.verification")
        && !value.boolean()?
    {
        value.notice("the broker's certificate is not checked, so anyone can pose as the broker");
    }
    Ok(())
}

/// The packages' own OpenSSL does not know where this host keeps its authorities.
fn find_system_authorities(given: &mut Properties) {
    let is_told = ["SSL_CERT_FILE", "SSL_CERT_DIR"].map(std::env::var_os) != [None, None];
    if cfg!(feature = "vendored")
        && !is_told
        && !given.contains_key("ssl.ca.pem")
        && let Some(probe) = given
            .get("security.protocol")
            .map(|at| at.with_text("probe"))
    {
        given.entry("ssl.ca.location".into()).or_insert(probe);
    }
}

fn trust_store(given: &mut Properties) -> Result<()> {
    let Some(store) = given.remove("ssl.truststore.location") else {
        return Ok(());
    };
    if given.contains_key("ssl.ca.location") {
        store.unused();
    } else if is_pem(&store)? {
        given.insert("ssl.ca.location".into(), store);
    } else {
        return Err(store.error(
            "a Java trust store cannot be read; convert it with `keytool -list -rfc -keystore \
             STORE > ca.pem`, and set `ssl.ca.location` to that file",
        ));
    }
    Ok(())
}

fn key_store(given: &mut Properties) -> Result<()> {
    let Some(store) = given.get("ssl.keystore.location").cloned() else {
        return Ok(());
    };
    if store.file_contents()?.bytes().starts_with(JKS_MAGIC) {
        return Err(store.error(
            "a JKS key store cannot be read; convert it with `keytool -importkeystore \
             -srckeystore STORE -destkeystore client.p12 -deststoretype PKCS12`",
        ));
    }
    if is_pem(&store)? {
        given.remove("ssl.keystore.location");
        given.insert("ssl.certificate.location".into(), store.clone());
        given.insert("ssl.key.location".into(), store);
    }
    Ok(())
}

fn is_pem(file: &Value) -> Result<bool> {
    Ok(memchr::memmem::find(file.file_contents()?.bytes(), b"-----BEGIN ").is_some())
}
