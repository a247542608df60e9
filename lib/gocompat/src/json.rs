//! JSON byte for byte as Go's `encoding/json` writes it, since deployment IDs are digests of it.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, PrettyFormatter, Serializer};

use crate::float;

pub fn to_vec(value: &(impl Serialize + ?Sized)) -> serde_json::Result<Vec<u8>> {
    laid_out(value, Layout::Compact)
}

pub fn to_string(value: &(impl Serialize + ?Sized)) -> serde_json::Result<String> {
    String::from_utf8(to_vec(value)?).map_err(serde::ser::Error::custom)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Compact,
    /// Compact, with `<`, `>` and `&` as they are.
    Unescaped,
    Indented,
}

pub(crate) fn laid_out(value: &(impl Serialize + ?Sized), layout: Layout) -> serde_json::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let escaped = if layout == Layout::Unescaped { &ESCAPED[..2] } else { &ESCAPED };
    match layout {
        Layout::Indented => {
            value.serialize(&mut Serializer::with_formatter(&mut bytes, GoFormatter(PrettyFormatter::new(), escaped)))
        }
        _ => value.serialize(&mut Serializer::with_formatter(&mut bytes, GoFormatter(CompactFormatter, escaped))),
    }?;
    Ok(bytes)
}

const ESCAPED: [char; 5] = ['\u{2028}', '\u{2029}', '<', '>', '&'];

/// The formatter that places white space, and the characters to escape beyond what JSON demands.
struct GoFormatter<F>(F, &'static [char]);

macro_rules! delegate {
    ($($method:ident($($first:ident)?)),*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, writer: &mut W $(, $first: bool)?) -> io::Result<()> {
            self.0.$method(writer $(, $first)?)
        }
    )*};
}

impl<F: Formatter> Formatter for GoFormatter<F> {
    delegate!(begin_array(), end_array(), begin_array_value(first), end_array_value());
    delegate!(begin_object(), end_object(), begin_object_key(first), begin_object_value(), end_object_value());

    fn write_f32<W: ?Sized + Write>(&mut self, writer: &mut W, value: f32) -> io::Result<()> {
        writer.write_all(float::json(value).as_bytes())
    }

    fn write_f64<W: ?Sized + Write>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        writer.write_all(float::json(value).as_bytes())
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        // A search for one character takes many bytes at a step, and most text has none of them.
        if !self.1.iter().any(|escaped| fragment.contains(*escaped)) {
            return writer.write_all(fragment.as_bytes());
        }
        for piece in fragment.split_inclusive(self.1) {
            let mut characters = piece.chars();
            match characters.next_back() {
                Some(last) if self.1.contains(&last) => {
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
