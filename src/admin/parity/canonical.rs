//! One spelling for each JSON value.

use std::collections::BTreeMap;
use std::io::Write;

use sdp_formats::json::Scalar;
use serde_json::value::RawValue;

/// Appends it, so that 1.0 is 1 and neither space nor the order of fields counts. Returns a mark
/// of its kind.
pub(super) fn canonical(json: &[u8], out: &mut Vec<u8>) -> u8 {
    // Writing to memory cannot fail.
    let (kind, _) = match Scalar::of(json) {
        Scalar::Integer(integer) => (b'n', write!(out, "{integer}")),
        // With all its digits, as a lake may hold an integer as a double.
        Scalar::Double(double) if double.fract() == 0.0 => {
            (b'n', write!(out, "{:.0}", double + 0.0))
        }
        Scalar::Double(double) => (b'n', write!(out, "{double}")),
        Scalar::Text(text) => (b't', out.write_all(text.as_bytes())),
        _ if nested(json, out).is_some() => (b'j', Ok(())),
        _ => (b'j', out.write_all(json)),
    };
    kind
}

fn nested(json: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let parts: Vec<(String, &RawValue)> = match json.first()? {
        b'{' => Vec::from_iter(serde_json::from_slice::<BTreeMap<_, _>>(json).ok()?),
        b'[' => {
            let items: Vec<_> = serde_json::from_slice(json).ok()?;
            items
                .into_iter()
                .map(|item| (String::new(), item))
                .collect()
        }
        _ => return None,
    };
    out.push(json[0]);
    for (name, value) in parts {
        let start = out.len();
        let kind = canonical(value.get().as_bytes(), out);
        let length = out.len() - start;
        write!(out, "/{}{length}{name:?}", char::from(kind)).ok()?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::canonical;

    fn spelt(json: &str) -> (u8, Vec<u8>) {
        let mut out = Vec::new();
        (canonical(json.as_bytes(), &mut out), out)
    }

    #[test]
    fn only_what_a_value_means_counts_at_any_depth() {
        let plain = spelt(r#"{"a":[1,{"b":"é"}],"c":1152921504606846976}"#);
        assert_eq!(
            plain,
            spelt(r#"{ "c": 1.152921504606847e18, "a": [1.0, {"b": "\u00e9"}] }"#)
        );
        let different = [
            "[1,2]",
            "[2,1]",
            "[12]",
            r#"["1",2]"#,
            "[[1],2]",
            "[[1,2]]",
            "[]",
            "{}",
            r#"{"":1}"#,
            "[1]",
        ];
        let spellings: std::collections::BTreeSet<_> = different.map(spelt).into();
        assert_eq!(spellings.len(), different.len());
    }
}
