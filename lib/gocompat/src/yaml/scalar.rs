//! The meaning of scalars.

use data_encoding::BASE64;
use serde_json::{Number, Value};

use crate::float;

type Resolved = Result<Value, &'static str>;

/// A scalar with neither quotes nor a tag.
pub(super) fn plain(word: &str) -> Resolved {
    Ok(match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return Err("Kubernetes has no value for .nan; put it in quotes"),
        _ if matches!(word.strip_prefix(['+', '-']).unwrap_or(word), ".inf" | ".Inf" | ".INF") => {
            return Err("Kubernetes has no value for .inf; put it in quotes");
        }
        _ => number(word).map_or_else(|| word.into(), Value::Number),
    })
}

/// A scalar with a tag. Tags that Go does not know leave it a string.
pub(super) fn tagged(tag: &str, text: &str) -> Resolved {
    let fits: fn(&Value) -> bool = match tag.strip_prefix("tag:yaml.org,2002:") {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => |value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("binary") => {
            let bytes = BASE64.decode(text.replace(['\r', '\n'], "").as_bytes());
            return Ok(String::from_utf8_lossy(&bytes.or(Err("the !!binary value is not base64"))?).into());
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?).filter(fits).ok_or("the value does not fit its tag")
}

/// JSON keys are strings, so `80` becomes "80" and `on` becomes "true".
pub(super) fn key(value: Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Number(number) => Ok(match number.as_f64() {
            Some(fraction) if number.is_f64() => float::general(fraction as f32),
            _ => number.to_string(),
        }),
        Value::Null => Err("a key is empty or null; put it in quotes"),
        Value::Object(_) => Err("a mapping cannot be a key; is this a {{ template }} outside a chart's templates/?"),
        Value::Array(_) => Err("a list cannot be a key"),
    }
}

fn number(word: &str) -> Option<Number> {
    if !word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let digits = if word.starts_with('.') { word.to_owned() } else { word.replace('_', "") };
    integer(&digits).or_else(|| {
        // Rust also reads words such as "-inf", which the finiteness test rules out.
        let fraction = digits.parse::<f64>().ok().filter(|fraction| fraction.is_finite())?;
        // Go's values pass through JSON, where 1.0 and 1e3 turn into integers.
        fraction.to_string().parse().ok().and_then(Number::from_i128).or(Number::from_f64(fraction))
    })
}

/// An integer as Go's source code spells it, with a prefix for its base.
pub(crate) fn integer(word: &str) -> Option<Number> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    Number::from_i128(if word.starts_with('-') { -magnitude } else { magnitude })
}
