//! How a Pulsar publisher says who it is.

use sdp_destination::table::{HIDDEN, Table};
use sdp_net::Authorities;
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Secret, Section, Value};

use super::tls::{CertificateFiles, PulsarTls};

pub(crate) const PULSAR_OAUTH2: Keys = &[
    "issuer-url",
    "client-id",
    "client-secret",
    "client-secret-file",
    "audience",
    "scope",
    "ca-file",
];

#[derive(Clone, Debug, PartialEq)]
pub enum PulsarAuth {
    /// The client's certificate is the login, if there is one.
    None,
    Token(Secret),
    OAuth2 {
        issuer_url: String,
        client_id: String,
        client_secret: Secret,
        audience: Option<String>,
        scope: Option<String>,
        /// Those that vouch for the issuer, in place of the system's.
        authorities: Option<Authorities>,
    },
}

impl PulsarAuth {
    pub(super) fn describe(&self, table: &mut Table) {
        match self {
            PulsarAuth::None => {}
            PulsarAuth::Token(_) => table.row("token", HIDDEN),
            PulsarAuth::OAuth2 {
                issuer_url,
                client_id,
                client_secret: _,
                audience,
                scope,
                authorities,
            } => {
                table.row("oauth2.issuer-url", issuer_url);
                table.row("oauth2.client-id", client_id);
                table.row("oauth2.client-secret", HIDDEN);
                table.optional("oauth2.audience", audience.as_ref());
                table.optional("oauth2.scope", scope.as_ref());
                table.optional("oauth2.ca-file", authorities.as_ref().map(|_| "set"));
            }
        }
    }
}

/// Also returns the certificate that `authParams` names, if it names one.
pub fn read<'a>(client: &Section<'a>) -> Result<(PulsarAuth, Option<CertificateFiles<'a>>)> {
    let mut ways = Vec::new();
    if client.mentions("token") || client.mentions("token-file") {
        ways.push((token(&client.require_secret("token")?), None));
    }
    let params = client.secret("authParams")?;
    match params.filter(|it| !it.text().is_empty()) {
        Some(params) if params.text().contains("tlsCertFile") => {
            ways.push((PulsarAuth::None, Some(certificate_in(&params)?)));
        }
        Some(params) => ways.push((token(&token_in(&params)?), None)),
        None => {}
    }
    if client.mentions("oauth2") {
        ways.push((oauth2(&client.section("oauth2")?)?, None));
    }
    if ways.len() > 1 {
        return Err(client.error("may have only one of `token`, `authParams` and `oauth2`"));
    }
    Ok(ways.pop().unwrap_or((PulsarAuth::None, None)))
}

/// No token has spaces, and an editor may leave some around one in a file.
fn token(written: &Secret) -> PulsarAuth {
    PulsarAuth::Token(Secret::new(written.expose().trim()))
}

/// The other settings decide the login, so this one can only be found at odds with them.
pub fn check_plugin(client: &Section, auth: &PulsarAuth, tls: Option<&PulsarTls>) {
    let Ok(Some(plugin)) = client.filled("authPluginClassName") else {
        return;
    };
    let has_certificate = tls.is_some_and(|it| it.certificate_file.is_some());
    let class = plugin.text().rsplit('.').next().unwrap_or_default();
    let class = class.to_ascii_lowercase();
    let lacking = match (class.trim_start_matches("authentication"), auth) {
        ("tls", PulsarAuth::None) if has_certificate => return,
        ("token", PulsarAuth::Token(_)) | ("oauth2", PulsarAuth::OAuth2 { .. }) => return,
        ("disabled", _) => return,
        ("tls", _) => "`authParams: tlsCertFile:PATH,tlsKeyFile:PATH` is the login",
        ("token", _) => "`token` or `authParams` gives a token",
        ("oauth2", _) => "`oauth2` is set",
        _ => "it is AuthenticationToken, AuthenticationTls or AuthenticationOAuth2",
    };
    plugin.notice(format!("this has no effect unless {lacking}"));
}

/// The forms that the Java client's TLS plugin takes: JSON, or `NAME:VALUE` with commas between.
fn certificate_in<'a>(params: &Value<'a>) -> Result<CertificateFiles<'a>> {
    let json: serde_json::Value = serde_json::from_str(params.text()).unwrap_or_default();
    let file = |name: &str| {
        let pairs = params.text().split(',').filter_map(|it| it.split_once(':'));
        let listed = || pairs.rev().find(|it| it.0.trim() == name).map(|it| it.1);
        let path = json[name].as_str().or_else(listed);
        (path.map(|path| params.with_text(path)))
            .ok_or_else(|| params.expected("tlsCertFile:PATH,tlsKeyFile:PATH"))
    };
    Ok(CertificateFiles {
        certificate: file("tlsCertFile")?,
        key: file("tlsKeyFile")?,
    })
}

/// The forms that the Java client's token plugin takes.
fn token_in(params: &Value) -> Result<Secret> {
    let text = params.text();
    let token = if let Some(path) = text.strip_prefix("file:") {
        let file = params.with_text(path.strip_prefix("//").unwrap_or(path));
        file.secret_in_file()?
    } else if text.starts_with('{') {
        let json: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        params.with_text(json["token"].as_str().ok_or_else(|| {
            params.error("expected token:TOKEN or file:PATH; for OAuth2, use `oauth2`")
        })?)
    } else {
        params.with_text(text.strip_prefix("token:").unwrap_or(text))
    };
    Ok(token.secret())
}

fn oauth2(section: &Section) -> Result<PulsarAuth> {
    section.allow_only(&[PULSAR_OAUTH2])?;
    Ok(PulsarAuth::OAuth2 {
        issuer_url: section.require("issuer-url")?.private_url()?,
        client_id: section.require("client-id")?.string()?,
        client_secret: section.require_secret("client-secret")?,
        audience: section.read("audience", Value::string)?,
        scope: section.read("scope", Value::string)?,
        authorities: section.read("ca-file", Authorities::read)?,
    })
}
