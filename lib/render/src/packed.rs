//! Objects at rest, in a tenth of the memory that a tree of values takes, or less.
//!
//! A bundle's objects are held this way, and unpacked one at a time. MessagePack keeps every number exactly.

use std::io::{Read, Write};
use std::sync::Arc;
use std::{fmt, mem};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use fleet_gocompat::yaml;
use serde_json::Value;

/// Below this, setting up the compressor costs more than it saves.
const COMPRESS_FROM: usize = 8 << 10;
const HEAD_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// Clones share their bytes. Two are equal if their values are.
#[derive(Clone, PartialEq)]
pub struct Packed {
    form: Form,
    weight: usize,
}

#[derive(Clone, PartialEq)]
enum Form {
    Plain(Arc<[u8]>),
    Compressed { head: Arc<[u8]>, whole: Arc<[u8]> },
}

impl Packed {
    pub fn new(value: &Value) -> Self {
        let weight = yaml::weight(value);
        let bytes = encode(value);
        if bytes.len() < COMPRESS_FROM {
            return Self { form: Form::Plain(bytes.into()), weight };
        }
        let head = HEAD_FIELDS.iter().filter_map(|field| Some((field.to_string(), value.get(field)?.clone())));
        let head = encode(&Value::Object(head.collect()));
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        let whole = encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect("writing to memory succeeds");
        Self { form: Form::Compressed { head: head.into(), whole: whole.into() }, weight }
    }

    /// Roughly the bytes that it takes once unpacked.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn unpack(&self) -> Value {
        match &self.form {
            Form::Plain(bytes) => decode(bytes),
            Form::Compressed { whole, .. } => {
                let mut bytes = Vec::new();
                DeflateDecoder::new(&**whole).read_to_end(&mut bytes).expect("our own compression is sound");
                decode(&bytes)
            }
        }
    }

    /// Only `apiVersion`, `kind` and `metadata`. It is quick however large the object is.
    pub fn head(&self) -> Value {
        let (Form::Plain(bytes) | Form::Compressed { head: bytes, .. }) = &self.form;
        let mut value = decode(bytes);
        let mut fields = value.as_object_mut().map(mem::take).unwrap_or_default();
        fields.retain(|field, _| HEAD_FIELDS.contains(&field.as_str()));
        Value::Object(fields)
    }

    /// Unpacks it, changes it and packs it again.
    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        let mut value = self.unpack();
        change(&mut value);
        *self = Self::new(&value);
    }
}

/// It may hold a Secret.
impl fmt::Debug for Packed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Packed").field("weight", &self.weight).finish_non_exhaustive()
    }
}

fn encode(value: &Value) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("a JSON value serializes")
}

/// The decoder takes 1,024 levels, and the parsers of YAML and JSON give no more than 128.
fn decode(bytes: &[u8]) -> Value {
    rmp_serde::from_slice(bytes).expect("our own encoding is sound")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::small(1)]
    #[case::large(50_000)]
    fn an_object_comes_back_whole_and_its_head_is_the_same_at_any_size(#[case] panels: usize) {
        let head = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
        let mut object = head.clone();
        object["data"] = json!({"dashboard": "panel ".repeat(panels)});
        object["numbers"] = json!([0.1 + 0.2, f64::MIN_POSITIVE, 1.0, 1, -1, u64::MAX, null, true]);
        let packed = Packed::new(&object);
        let (Form::Plain(bytes) | Form::Compressed { whole: bytes, .. }) = &packed.form;
        assert!(bytes.len() < 10_000);
        assert_eq!((packed.unpack(), packed.head()), (object, head));
    }
}
