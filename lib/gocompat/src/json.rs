//! JSON byte for byte as Go's `encoding/json` writes it, since deployment IDs are digests of it.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use crate::float;

pub fn to_vec(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, Go))?;
    Ok(bytes)
}

pub fn to_string(value: &(impl Serialize + ?Sized)) -> serde_json::Result<String> {
    String::from_utf8(to_vec(value)?).map_err(serde::ser::Error::custom)
}

struct Go;

impl Formatter for Go {
    fn write_f32<W: ?Sized + Write>(&mut self, writer: &mut W, value: f32) -> io::Result<()> {
        writer.write_all(float::json(value).as_bytes())
    }

    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        writer.write_all(float::json(value).as_bytes())
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        const ESCAPED: [char; 5] = ['<', '>', '&', '\u{2028}', '\u{2029}'];
        for piece in fragment.split_inclusive(ESCAPED) {
            let mut characters = piece.chars();
            match characters.next_back() {
                Some(last) if ESCAPED.contains(&last) => {
                    write!(writer, "{}\\u{:04x}", characters.as_str(), u32::from(last))?;
                }
                _ => writer.write_all(piece.as_bytes())?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn markup_is_escaped_and_whole_floats_have_no_fraction() {
        let value = json!({"b": "<é>&\u{2028}\n\u{1}", "a": [2.0, 0.5, 1e22, 7]});
        let expected = r#"{"a":[2,0.5,1e+22,7],"b":"\u003cé\u003e\u0026\u2028\n\u0001"}"#;
        assert_eq!(super::to_string(&value).unwrap(), expected);
    }
}
