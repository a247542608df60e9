//! Reads public keys in the forms in which people have them.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::error::PRIVATE_KEY;
use crate::{KeyError, cosign, openpgp, ssh};

/// What `cosign generate-key-pair k8s://…` stores beside `cosign.pub`.
const COSIGN_PRIVATE_ENTRIES: [&str; 2] = ["cosign.key", "cosign.password"];
/// An entry whose name starts so is a list of revoked SSH keys, like git's `gpg.ssh.revocationFile`.
const REVOCATION_ENTRIES: [&str; 2] = ["revoked", "revocation"];
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Git,
    Charts,
}

/// A list of trusted keys. The default trusts nobody.
#[derive(Default)]
pub struct Keys {
    pub(crate) ssh: ssh::AllowedSigners,
    pub(crate) openpgp: openpgp::Keyring,
    pub(crate) cosign: Vec<cosign::Key>,
    /// Of all that it was read from.
    pub(crate) digest: String,
}

impl Keys {
    /// Each entry has a name, and any number of keys. What cannot be read is an error, since it may be a revocation.
    pub fn parse<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        purpose: Purpose,
    ) -> Result<Self, KeyError> {
        let mut keys = Self::default();
        let mut digest = Sha256::new();
        for (name, bytes) in entries.into_iter().filter(|(name, _)| !COSIGN_PRIVATE_ENTRIES.contains(name)) {
            keys.add_entry(name, bytes)?;
            digest.update(Sha256::digest(name));
            digest.update(Sha256::digest(bytes));
        }
        keys.digest = hex::encode(digest.finalize());
        match purpose {
            Purpose::Git if keys.ssh.is_empty() && keys.openpgp.is_empty() => Err(KeyError::NoKey("SSH or OpenPGP")),
            Purpose::Charts if keys.cosign.is_empty() => Err(KeyError::NoKey("cosign")),
            _ => Ok(keys),
        }
    }

    /// Whether a commit that the key with this fingerprint signed would be accepted.
    pub(crate) fn trusts_for_git(&self, fingerprint: &str, now: Timestamp) -> bool {
        self.ssh.signer(fingerprint, now).is_ok() || self.openpgp.trusts(fingerprint, now)
    }

    pub(crate) fn trusts_for_charts(&self, fingerprint: &str) -> bool {
        self.cosign.iter().any(|key| key.signer.fingerprint == fingerprint)
    }

    fn add_entry(&mut self, entry: &str, bytes: &[u8]) -> Result<(), KeyError> {
        let in_entry = |cause| KeyError::InEntry { entry: entry.into(), cause };
        let text = match fleet_gocompat::text::decode(bytes) {
            Ok(text) => text,
            // Every OpenPGP packet starts with a byte that has its top bit set.
            Err(_) if bytes.first().is_some_and(|byte| !byte.is_ascii()) => {
                return self.openpgp.add(bytes).map_err(in_entry);
            }
            Err(_) => return Err(in_entry("this is neither UTF-8 text nor an OpenPGP export")),
        };
        let is_revocation_list = REVOCATION_ENTRIES.iter().any(|start| entry.to_lowercase().starts_with(start));
        let mut lines = text.lines().map(str::trim).zip(1..);
        // GnuPG explains a revocation certificate in prose, and puts a colon before it until it is meant to be used.
        if text.starts_with("This is a revocation certificate") {
            let start = text.lines().position(|line| line.contains(BEGIN)).unwrap_or_default();
            lines.by_ref().take(start).for_each(drop);
        }
        while let Some((line, number)) = lines.next() {
            let added = if line.starts_with(BEGIN) {
                let rest = lines.by_ref().map(|(line, _)| line);
                armoured_block(line, rest).and_then(|block| self.add_block(entry, &block))
            } else if line.is_empty() || line.starts_with('#') {
                Ok(())
            } else {
                self.ssh.add(entry, line, is_revocation_list)
            };
            added.map_err(|cause| KeyError::AtLine { entry: entry.into(), line: number, cause })?;
        }
        Ok(())
    }

    fn add_block(&mut self, entry: &str, block: &str) -> Result<(), &'static str> {
        match block.lines().next().unwrap_or_default().trim_start_matches(BEGIN).trim_end_matches('-') {
            "PGP PUBLIC KEY BLOCK" => self.openpgp.add_armoured(block),
            "PUBLIC KEY" => cosign::Key::parse(entry, block).map(|key| self.cosign.push(key)),
            label if label.contains("PRIVATE") => Err(PRIVATE_KEY),
            _ => Err("this block is neither a PGP PUBLIC KEY BLOCK nor a PUBLIC KEY"),
        }
    }
}

/// Takes lines up to the one that ends the block.
fn armoured_block<'a>(first: &str, rest: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let mut block = format!("{first}\n");
    for line in rest {
        block.extend([line, "\n"]);
        if line.starts_with(END) {
            // Two files were joined, of which the first had no final line break.
            return if line.contains(BEGIN) { Err("the next block must start on a new line") } else { Ok(block) };
        }
    }
    Err("this block has no END line")
}
