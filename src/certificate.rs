//! The dates and names of the certificates that the configuration uses.

use std::path::PathBuf;

use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::error::ErrorStack;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509StoreContext, X509VerifyResult};
use sdp_formats::time::rfc3339;
use sdp_settings::{Contents, NamedFiles};

use crate::clock::now_ms;

const DAY_SECONDS: i64 = 86_400;
const WARNING_DAYS: i64 = 30;

/// A PEM file's contents when it was read.
#[derive(Clone)]
pub struct Certificate {
    pub path: PathBuf,
    first: X509,
    starts_at: i64,
    /// In seconds since 1970.
    pub expires_at: i64,
}

impl Certificate {
    /// `None` if the file holds no certificate.
    pub fn of(file: &Contents) -> Option<Self> {
        let all = X509::stack_from_pem(file.bytes()).ok()?;
        let first = all.first()?.clone();
        let ends = all.iter().filter_map(|it| unix_seconds(it.not_after()));
        // A chain needs every link, and a bundle of authorities only one.
        let is_bundle = first.issued(&first) == X509VerifyResult::OK;
        Some(Self {
            path: file.path().to_owned(),
            starts_at: unix_seconds(first.not_before())?,
            expires_at: if is_bundle { ends.max() } else { ends.min() }?,
            first,
        })
    }

    pub fn all_in(files: &NamedFiles) -> Vec<Self> {
        files.contents().filter_map(Self::of).collect()
    }

    /// An error if nobody would take it now, and a warning if that day is near.
    pub fn check_dates(&self) -> Result<Option<String>, String> {
        let (now, path) = ((now_ms() / 1000) as i64, self.path.display());
        let day = |seconds: i64| -> String {
            let time = rfc3339(seconds.clamp(0, 253_402_300_799) as u64 * 1000);
            time.chars().take("2000-01-01".len()).collect()
        };
        let (start, end) = (day(self.starts_at), day(self.expires_at));
        match self.expires_at - now {
            ..=0 => Err(format!("the certificate {path} expired on {end}; renew it")),
            _ if self.starts_at > now => Err(format!(
                "the certificate {path} is not valid until {start}; check this host's clock"
            )),
            left if left < WARNING_DAYS * DAY_SECONDS => Ok(Some(format!(
                "the certificate {path} expires on {end}, in {} days; renew it",
                left / DAY_SECONDS
            ))),
            _ => Ok(None),
        }
    }

    /// Whether a client that trusts it would take it for `host`, a name or an IP address.
    pub fn is_for(&self, host: &str) -> bool {
        let verify = || -> Result<bool, ErrorStack> {
            let mut wanted = X509VerifyParam::new()?;
            wanted.set_flags(X509VerifyFlags::PARTIAL_CHAIN | X509VerifyFlags::NO_CHECK_TIME)?;
            match host.parse() {
                Ok(ip) => wanted.set_ip(ip)?,
                Err(_) => wanted.set_host(host)?,
            }
            let mut trusted = X509StoreBuilder::new()?;
            trusted.add_cert(self.first.clone())?;
            trusted.set_param(&wanted)?;
            let (trusted, chain) = (trusted.build(), Stack::new()?);
            X509StoreContext::new()?.init(&trusted, &self.first, &chain, |it| it.verify_cert())
        };
        verify().unwrap_or(false)
    }
}

fn unix_seconds(time: &Asn1TimeRef) -> Option<i64> {
    let since = Asn1Time::from_unix(0).ok()?.diff(time).ok()?;
    Some(i64::from(since.days) * DAY_SECONDS + i64::from(since.secs))
}
