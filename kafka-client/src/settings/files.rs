//! The files that librdkafka opens itself, whenever a client is made or `kinit` is run.
//!
//! It is given copies, so that a file which is broken by then does no harm.

use std::collections::BTreeMap;
use std::path::Path;

use sdp_settings::{Contents, Reader, Result};

use super::properties::Properties;

const AUTHORITIES: &str = "ssl.ca.location";
const KEYTAB: &str = "sasl.kerberos.keytab";
const OF_TLS: [&str; 5] = [
    AUTHORITIES,
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
    "ssl.keystore.location",
];

/// Reads each of them, and makes its path absolute.
pub fn read(given: &mut Properties, reader: &Reader) -> Result<BTreeMap<String, Contents>> {
    let has_kerberos = (given.get("sasl.mechanism")).is_some_and(|it| it.text() == "GSSAPI");
    let mut files = BTreeMap::new();
    for name in OF_TLS.into_iter().chain(has_kerberos.then_some(KEYTAB)) {
        // `probe` is librdkafka's word for the system's authorities.
        let Some(value) = given.get_mut(name).filter(|value| value.text() != "probe") else {
            continue;
        };
        let path = value.path()?;
        if name != AUTHORITIES || !path.is_dir() {
            let contents = value.file_contents()?;
            if name == KEYTAB && !matches!(contents.bytes(), [5, 1 | 2, _, ..]) {
                reader.refuse(value.error("the file is not a keytab; make one with `ktutil`"));
            }
            files.insert(name.to_owned(), contents);
        }
        *value = value.with_text(path.to_string_lossy());
    }
    Ok(files)
}

/// What the client is given for the property `name`.
pub fn path_for_client<'a>(name: &str, file: &'a Contents) -> &'a Path {
    match name {
        KEYTAB => file.lasting_path_for_child(),
        _ => file.lasting_path(),
    }
}

/// The client's complaint, naming the operator's files in place of their copies.
pub fn with_own_paths<'a>(complaint: String, files: impl Iterator<Item = &'a Contents>) -> String {
    // With the colon, one descriptor's number is not taken for the start of another's.
    let named = |path: &Path| format!("{}:", path.display());
    files.fold(complaint, |text, file| {
        text.replace(&named(file.lasting_path()), &named(file.path()))
    })
}
