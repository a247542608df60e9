//! Writes YAML with Go's quoting, key order and folding. `${ }` templates run on this text, so its spelling matters.

use std::sync::LazyLock;

use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use regex::Regex;
use serde_json::Value;

use super::scalar;
use crate::float;

type Written = Result<(), libyaml_safer::Error>;

/// One document, without a `---` line.
pub fn to_string(value: &Value) -> String {
    let mut bytes = Vec::new();
    document(value, &mut bytes).expect("well-nested events can be written to memory");
    String::from_utf8_lossy(&bytes).into_owned()
}

fn document(value: &Value, bytes: &mut Vec<u8>) -> Written {
    let mut emitter = Emitter::new();
    emitter.set_output(bytes);
    emitter.set_unicode(true);
    emitter.emit(Event::stream_start(Encoding::Utf8))?;
    emitter.emit(Event::document_start(None, &[], true))?;
    node(&mut emitter, value)?;
    emitter.emit(Event::document_end(true))?;
    emitter.flush()
}

fn node(emitter: &mut Emitter<'_>, value: &Value) -> Written {
    match value {
        Value::String(text) => word(emitter, text, style(text)),
        Value::Number(number) if number.is_f64() => {
            let fraction = number.as_f64().unwrap_or_default();
            let is_whole = fraction.fract() == 0.0 && fraction.abs() < i64::MAX as f64;
            word(emitter, &if is_whole { fraction.to_string() } else { float::general(fraction) }, ScalarStyle::Plain)
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => word(emitter, &value.to_string(), ScalarStyle::Plain),
        Value::Array(items) => {
            emitter.emit(Event::sequence_start(None, None, true, SequenceStyle::Block))?;
            items.iter().try_for_each(|item| node(emitter, item))?;
            emitter.emit(Event::sequence_end())
        }
        Value::Object(entries) => {
            emitter.emit(Event::mapping_start(None, None, true, MappingStyle::Block))?;
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_cached_key(|(key, _)| natural_order(key));
            for (key, value) in entries {
                word(emitter, key, if key == "<<" { ScalarStyle::DoubleQuoted } else { style(key) })?;
                node(emitter, value)?;
            }
            emitter.emit(Event::mapping_end())
        }
    }
}

fn word(emitter: &mut Emitter<'_>, text: &str, style: ScalarStyle) -> Written {
    emitter.emit(Event::scalar(None, None, text, true, true, style))
}

/// The style to ask for. The emitter adds quotes where the syntax needs them.
fn style(text: &str) -> ScalarStyle {
    /// Dates and numbers in base 60, which other readers of YAML 1.1 do not take for strings.
    static DATE_OR_TIME: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"\d{4}-\d\d?-\d\d?([Tt]\d\d?:\d\d?:\d\d?(\.\d+)?(Z|[+-]\d\d:\d\d)| \d\d?:\d\d?:\d\d?(\.\d+)?)?";
        let base_60 = r"[+-]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?";
        Regex::new(&format!("(?-u)^({date}|{base_60})$")).expect("the pattern is valid")
    });
    let may_be_date = text.contains(['-', ':']) && !text.starts_with(char::is_alphabetic);
    if text.contains(['\u{2028}', '\u{2029}']) {
        ScalarStyle::DoubleQuoted
    } else if text.contains('\n') {
        ScalarStyle::Literal
    } else if !matches!(scalar::plain(text), Ok(Value::String(_))) || (may_be_date && DATE_OR_TIME.is_match(text)) {
        ScalarStyle::DoubleQuoted
    } else {
        ScalarStyle::Plain
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    Symbol(char),
    Digits { value: u64, length: usize },
    Letter(char),
}

/// Symbols come before numbers, which compare by value and come before letters.
fn natural_order(key: &str) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(key.len());
    for letter in key.chars() {
        match (letter.to_digit(10).map(u64::from), tokens.last_mut()) {
            (Some(digit), Some(Token::Digits { value, length })) => {
                *value = value.saturating_mul(10).saturating_add(digit);
                *length += 1;
            }
            (Some(value), _) => tokens.push(Token::Digits { value, length: 1 }),
            _ if letter.is_alphabetic() => tokens.push(Token::Letter(letter)),
            _ => tokens.push(Token::Symbol(letter)),
        }
    }
    tokens
}
