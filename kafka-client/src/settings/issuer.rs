//! The `https.ca.*` properties: who vouches for the server that issues OAuth tokens.

use std::fs;

use sdp_net::Authorities;
use sdp_settings::{Contents, Result, Value};

use super::oauth::TOKEN_URL;
use super::properties::{Properties, drop_family};

const LOCATION: &str = "https.ca.location";
const PEM: &str = "https.ca.pem";
pub const NAMES: &[&str] = &[LOCATION, PEM];

/// Takes them out of `given`, as librdkafka fetches no token. `None` means the system's.
pub fn authorities(given: &mut Properties) -> Result<Option<Authorities>> {
    if !given.contains_key(TOKEN_URL) {
        drop_family(given, "https.", "`sasl.mechanism` is not OAUTHBEARER");
    }
    match (given.remove(LOCATION), given.remove(PEM)) {
        (Some(_), Some(pem)) => {
            Err(pem.error(format!("`{LOCATION}` is set too; remove one of the two")))
        }
        (None, Some(pem)) => (Authorities::in_pem(pem.text().as_bytes()).map(Some))
            .ok_or_else(|| pem.error("this is not a PEM certificate")),
        (Some(path), None) if path.text() == "probe" => Ok(None),
        (Some(path), None) if path.path()?.is_dir() => in_folder(&path).map(Some),
        (Some(path), None) => Authorities::read(&path).map(Some),
        (None, None) => Ok(None),
    }
}

fn in_folder(folder: &Value) -> Result<Authorities> {
    let entries = fs::read_dir(folder.path()?)
        .map_err(|cause| folder.error(format!("cannot list the folder: {cause}")))?;
    let mut paths = Vec::from_iter(entries.flatten().map(|it| it.path()));
    paths.retain(|it| it.is_file());
    // In another order the same authorities would pass for new ones.
    paths.sort();
    let files = paths.iter().filter_map(|it| Contents::read(it).ok());
    let sound = files.filter(|it| Authorities::in_pem(it.bytes()).is_some());
    let all = Vec::from_iter(sound.flat_map(|it| [it.bytes(), b"\n"].concat()));
    Authorities::in_pem(&all).ok_or_else(|| folder.error("the folder holds no PEM certificate"))
}
