//! Whose a trusted key is.

use std::fmt;

use fleet_crds::Signature;

const NAME_CHARACTERS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signer {
    /// From the list of trusted keys, and never from what is signed.
    pub name: String,
    pub fingerprint: String,
}

impl Signer {
    pub(crate) fn new(name: &str, fingerprint: String) -> Self {
        let printable = name.trim().chars().filter(|character| !character.is_control());
        Self { name: printable.take(NAME_CHARACTERS).collect(), fingerprint }
    }

    pub(crate) fn signature_of(self, subject: &str) -> Signature {
        Signature { subject: subject.to_owned(), signer: self.name, key: self.fingerprint }
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.name, self.fingerprint)
    }
}
