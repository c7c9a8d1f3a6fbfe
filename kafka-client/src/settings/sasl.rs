//! SASL properties: PLAIN, SCRAM, Kerberos and OAuth.

use sdp_settings::address::Address;
use sdp_settings::{Result, Section, Value};

use super::properties::{Properties, Security, drop_family};
use super::{jaas, oauth};

const MECHANISMS: [&str; 5] = [
    "PLAIN",
    "SCRAM-SHA-256",
    "SCRAM-SHA-512",
    "GSSAPI",
    "OAUTHBEARER",
];

pub fn translate(
    producer: &Section,
    given: &mut Properties,
    security: Security,
    brokers: &[Address],
) -> Result<()> {
    let protocol = given.get("security.protocol").cloned();
    let Some(protocol) = protocol.filter(|_| security.sasl) else {
        drop_family(
            given,
            "sasl.",
            "`security.protocol` is not SASL_SSL or SASL_PLAINTEXT",
        );
        return Ok(());
    };
    if let Some(entry) = given.remove("sasl.jaas.config") {
        from_jaas(given, &entry)?;
    }
    let mechanism = match given.get("sasl.mechanism") {
        Some(value) => value.choice(&MECHANISMS.map(|mechanism| (mechanism, mechanism)))?,
        None if given.contains_key("sasl.kerberos.principal") => "GSSAPI",
        // Sarama's default.
        None => "PLAIN",
    };
    given.insert("sasl.mechanism".into(), protocol.with_text(mechanism));
    if mechanism != "OAUTHBEARER" {
        drop_family(given, oauth::FAMILY, "`sasl.mechanism` is not OAUTHBEARER");
    }
    if mechanism == "GSSAPI" {
        return kerberos(producer, given, &protocol);
    }
    drop_family(given, "sasl.gssapi.", "`sasl.mechanism` is not GSSAPI");
    if mechanism == "OAUTHBEARER" {
        if !security.tls && !brokers.iter().all(Address::is_loopback) {
            protocol.notice("OAUTHBEARER without TLS sends the token in clear text; use SASL_SSL");
        }
        return oauth::translate(producer, given, brokers, &protocol);
    }
    if mechanism == "PLAIN" && !security.tls {
        protocol.notice("PLAIN without TLS sends the password in clear text; use SASL_SSL");
    }
    match ["sasl.username", "sasl.password"]
        .iter()
        .find(|name| !given.contains_key(**name))
    {
        Some(name) => Err(producer.error(format!("needs a value for `{name}`, for {mechanism}"))),
        None => Ok(()),
    }
}

fn from_jaas<'a>(given: &mut Properties<'a>, entry: &Value<'a>) -> Result<()> {
    let login = jaas::parse(entry.text()).ok_or_else(|| {
        entry.error("expected one JAAS entry: MODULE required username=\"…\" password=\"…\";")
    })?;
    match login.module.rsplit('.').next() {
        Some("PlainLoginModule") => {}
        Some("ScramLoginModule") if given.contains_key("sasl.mechanism") => {}
        Some("ScramLoginModule") => {
            return Err(entry.error("set `sasl.mechanism` too: SCRAM-SHA-256 or SCRAM-SHA-512"));
        }
        Some("Krb5LoginModule") => {
            (given.entry("sasl.mechanism".into())).or_insert(entry.with_text("GSSAPI"));
        }
        Some("OAuthBearerLoginModule") => {
            (given.entry("sasl.mechanism".into())).or_insert(entry.with_text("OAUTHBEARER"));
        }
        _ => {
            return Err(entry.error(
                "the module must be PlainLoginModule, ScramLoginModule, Krb5LoginModule or \
                 OAuthBearerLoginModule",
            ));
        }
    }
    let extensions: Vec<_> = (login.options.iter())
        .filter_map(|(name, text)| Some(format!("{}={text}", name.strip_prefix("extension_")?)))
        .collect();
    if !extensions.is_empty() {
        (given.entry(oauth::EXTENSIONS.into())).or_insert(entry.with_text(extensions.join(",")));
    }
    for (option, text) in login.options {
        let name = match option.as_str() {
            "username" => "sasl.username",
            "password" => "sasl.password",
            "principal" => "sasl.kerberos.principal",
            "keyTab" => "sasl.kerberos.keytab",
            "serviceName" => "sasl.kerberos.service.name",
            "clientId" => oauth::CLIENT_ID,
            "clientSecret" => oauth::CLIENT_SECRET,
            "scope" => oauth::SCOPE,
            _ => continue,
        };
        given.entry(name.into()).or_insert(entry.with_text(text));
    }
    Ok(())
}

fn kerberos<'a>(producer: &Section, given: &mut Properties<'a>, at: &Value<'a>) -> Result<()> {
    if let Some(file) = given.remove("sasl.gssapi.kerberosconfigpath")
        && file.text() != "/etc/krb5.conf"
    {
        file.notice(
            "Kerberos ignores this setting; set the environment variable KRB5_CONFIG to this file",
        );
    }
    let (realm, username) = (
        given.remove("sasl.gssapi.realm"),
        given.remove("sasl.username"),
    );
    if let Some(password) = given.remove("sasl.password") {
        password.unused();
    }
    let principal = given.remove("sasl.kerberos.principal").or(username);
    if let Some(principal) = &principal {
        let full = match realm.filter(|_| !principal.text().contains('@')) {
            Some(realm) => principal.with_text(format!("{}@{}", principal.text(), realm.text())),
            None => principal.clone(),
        };
        given.insert("sasl.kerberos.principal".into(), full);
    }
    if given.contains_key("sasl.kerberos.keytab") {
        if principal.is_none() {
            return Err(producer.missing("sasl.kerberos.principal"));
        }
    } else if !given.contains_key("sasl.kerberos.kinit.cmd") {
        at.notice(
            "`sasl.kerberos.keytab` is not set, so the forwarder cannot renew its Kerberos ticket; \
             set it, or have another program renew the ticket",
        );
        given.insert(
            "sasl.kerberos.min.time.before.relogin".into(),
            at.with_text("0"),
        );
    }
    Ok(())
}
