//! JSON, base64, base32 and digests.

use data_encoding::{BASE32, BASE64, Encoding, HEXLOWER};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use super::{Call, Function, Outcome, Value, ok};
use crate::json::{self, Layout};

pub(super) const FUNCTIONS: &[Function] = &[
    ("toJson mustToJson", 1..=1, |call| to_json(call, Layout::Compact)),
    ("toRawJson mustToRawJson", 1..=1, |call| to_json(call, Layout::Unescaped)),
    ("toPrettyJson mustToPrettyJson", 1..=1, |call| to_json(call, Layout::Indented)),
    ("fromJson", 1..=1, |call| Ok(from_json(call)?.unwrap_or_default())),
    ("mustFromJson", 1..=1, |call| from_json(call)?.ok_or("the text is not JSON".into())),
    ("b64enc", 1..=1, |call| ok(BASE64.encode(call.text(0)?.as_bytes()))),
    ("b32enc", 1..=1, |call| ok(BASE32.encode(call.text(0)?.as_bytes()))),
    ("b64dec", 1..=1, |call| decode(call, &BASE64)),
    ("b32dec", 1..=1, |call| decode(call, &BASE32)),
    ("sha1sum", 1..=1, |call| ok(HEXLOWER.encode(&Sha1::digest(call.text(0)?)))),
    ("sha256sum", 1..=1, |call| ok(HEXLOWER.encode(&Sha256::digest(call.text(0)?)))),
    ("sha512sum", 1..=1, |call| ok(HEXLOWER.encode(&Sha512::digest(call.text(0)?)))),
    ("adler32sum", 1..=1, |call| ok(adler2::adler32_slice(call.text(0)?.as_bytes()).to_string())),
    ("randBytes", 1..=1, |call| {
        call.reserve(call.count(0)?, 64)?;
        let mut sequence = call.random.sequence();
        let bytes: Vec<_> = (0..call.count(0)?).map(|_| sequence.below(256) as u8).collect();
        ok(BASE64.encode(&bytes))
    }),
    ("uuidv4", 0..=0, |call| {
        let mut sequence = call.random.sequence();
        let [a, b, c, d, e] = [32, 16, 12, 14, 48].map(|bits| sequence.below(1 << bits));
        ok(format!("{a:08x}-{b:04x}-4{c:03x}-{:04x}-{e:012x}", 0x8000 | d))
    }),
];

fn to_json(call: &Call<'_>, layout: Layout) -> Outcome<Value> {
    let bytes = json::laid_out(&call.value(0).to_json(), layout).map_err(|error| error.to_string())?;
    ok(&*String::from_utf8_lossy(&bytes))
}

fn from_json(call: &Call<'_>) -> Outcome<Option<Value>> {
    call.reserve(call.text(0)?.len(), 64)?;
    Ok(serde_json::from_str::<serde_json::Value>(call.text(0)?).ok().map(|json| Value::from(&json)))
}

/// Sprig would hand on the text of the error as if it were the result.
fn decode(call: &Call<'_>, encoding: &Encoding) -> Outcome<Value> {
    let bytes =
        encoding.decode(call.text(0)?.replace(['\r', '\n'], "").as_bytes()).map_err(|error| error.to_string())?;
    ok(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?)
}
