//! The annotation in which a Bundle has the signatures that were verified when it was read.

use kube::ResourceExt;

use crate::labels::annotation::SIGNATURES;
use crate::{Bundle, Signatures};

impl Signatures {
    /// A damaged annotation counts as nothing verified.
    pub fn of(bundle: &Bundle) -> Self {
        bundle.annotations().get(SIGNATURES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub fn store(&self, bundle: &mut Bundle) {
        if *self == Self::default() {
            bundle.annotations_mut().remove(SIGNATURES);
        } else {
            bundle.annotations_mut().insert(SIGNATURES.into(), serde_json::json!(self).to_string());
        }
    }
}
