//! Finds an encrypted file that reached an object undecrypted, by whatever way: `.Files`, or a generator plugin.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fleet_gocompat::sops::{VALUE_PREFIX, is_for_operator};
use serde_json::Value;

use super::encrypted_files;
use crate::{Error, Files, PackedObject};

pub(crate) fn refuse_ciphertext(files: &Files, objects: &[PackedObject]) -> Result<(), Error> {
    let mut origins = HashMap::new();
    for (name, text) in encrypted_files(files) {
        origins.extend(nonces(&text).map(|nonce| (nonce.to_owned(), name)));
    }
    if origins.is_empty() {
        return Ok(());
    }
    for object in objects.iter().map(PackedObject::unpack).filter(|object| !is_for_operator(&object.value)) {
        if let Some(file) = origin_within(&object.value, &origins) {
            let message = format!(
                "SOPS encrypted this file, and {} {} would hold it undecrypted; name it in a secretGenerator or in \
                 helm.valuesFiles, or encrypt the Secret's own manifest",
                object.kind(),
                object.name(),
            );
            return Err(Error::at(file, None, message));
        }
    }
    Ok(())
}

/// Each encrypted value has a nonce of its own, by which it is known anywhere.
fn nonces(text: &str) -> impl Iterator<Item = &str> {
    text.split(VALUE_PREFIX).skip(1).filter_map(|value| value.split_once(",iv:")?.1.split(',').next())
}

fn origin_within<'a>(value: &Value, origins: &HashMap<String, &'a str>) -> Option<&'a str> {
    let in_text = |text: &str| nonces(text).find_map(|nonce| origins.get(nonce).copied());
    match value {
        Value::String(text) => in_text(text).or_else(|| {
            let decoded = BASE64_STANDARD.decode(text.replace('\n', "")).ok()?;
            in_text(&String::from_utf8_lossy(&decoded))
        }),
        Value::Array(items) => items.iter().find_map(|item| origin_within(item, origins)),
        Value::Object(entries) => entries.values().find_map(|entry| origin_within(entry, origins)),
        _ => None,
    }
}
