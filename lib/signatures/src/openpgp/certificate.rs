//! Which keys of one OpenPGP certificate may sign, and until when, by its self-signatures (RFC 9580, section 10.1).
//!
//! The crate `pgp` verifies single signatures, and leaves their meaning to its caller.

use std::sync::OnceLock;

use jiff::Timestamp;
use pgp::packet::{Packet, PublicKey, PublicSubkey, Signature, SignatureType, SubpacketData, UserId};
use pgp::types::{KeyDetails, Tag};

use super::{end_of, fingerprint_of, names_as_issuer};
use crate::{KeyFault, Signer};

pub(super) struct Certificate {
    primary: PublicKey,
    subkeys: Vec<PublicSubkey>,
    user_ids: Vec<UserId>,
    /// Those that name the primary key as their issuer. What each is about shows when it is verified.
    self_signatures: Vec<Signature>,
    /// Worked out at first use, since a commit needs only one certificate of a list.
    signing_keys: OnceLock<Vec<SigningKey>>,
}

pub(super) struct SigningKey {
    key: Key,
    pub signer: Signer,
    /// When it expires, if it may sign at all.
    validity: Result<Option<Timestamp>, KeyFault>,
}

enum Key {
    Primary(PublicKey),
    Subkey(PublicSubkey),
}

impl SigningKey {
    pub fn details(&self) -> &dyn KeyDetails {
        match &self.key {
            Key::Primary(key) => key,
            Key::Subkey(key) => key,
        }
    }

    /// This goes by the present and not by the signature's date, which whoever holds an old key can choose.
    pub fn fault(&self, now: Timestamp) -> Option<KeyFault> {
        match self.validity {
            Ok(Some(end)) if end <= now => Some(KeyFault::Expired(end)),
            validity => validity.err(),
        }
    }

    pub fn has_signed(&self, payload: &[u8], signature: &Signature) -> bool {
        match &self.key {
            Key::Primary(key) => signature.verify(key, payload).is_ok(),
            Key::Subkey(key) => signature.verify(key, payload).is_ok(),
        }
    }
}

impl Certificate {
    pub fn new(primary: PublicKey) -> Self {
        Self {
            primary,
            subkeys: Vec::new(),
            user_ids: Vec::new(),
            self_signatures: Vec::new(),
            signing_keys: OnceLock::new(),
        }
    }

    pub fn has_primary(&self, key: &PublicKey) -> bool {
        self.primary.fingerprint() == key.fingerprint()
    }

    pub fn add(&mut self, packet: Packet) {
        match packet {
            Packet::PublicSubkey(key) if !self.subkeys.contains(&key) => self.subkeys.push(key),
            Packet::UserId(id) if !self.user_ids.contains(&id) => self.user_ids.push(id),
            Packet::Signature(signature) if names_as_issuer(&signature, &self.primary) => {
                self.self_signatures.push(signature);
            }
            _ => {}
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &dyn KeyDetails> {
        let subkeys = self.subkeys.iter().map(|key| key as &dyn KeyDetails);
        subkeys.chain([&self.primary as &dyn KeyDetails])
    }

    pub fn signing_keys(&self, revocations: &[Signature]) -> &[SigningKey] {
        self.signing_keys.get_or_init(|| self.evaluate(revocations))
    }

    fn evaluate(&self, revocations: &[Signature]) -> Vec<SigningKey> {
        let primary = &self.primary;
        let certified: Vec<_> = self.user_ids.iter().filter_map(|id| Some((id, self.certification(id)?))).collect();
        let main_id = certified.iter().max_by_key(|(_, signature)| (signature.is_primary(), created(signature)));
        let name = main_id.map_or("an OpenPGP key".into(), |(id, _)| String::from_utf8_lossy(id.id()));

        // A signature directly on the key has the first word. After it comes the newest on any user ID.
        let direct = self.newest(SignatureType::Key, |signature| signature.verify_key(primary).is_ok());
        let on_user_id = certified.iter().map(|(_, signature)| *signature).max_by_key(|signature| created(signature));
        let bindings: Vec<_> = [direct, on_user_id].into_iter().flatten().collect();
        let validity = if revocations.iter().any(|revocation| revocation.verify_key(primary).is_ok()) {
            Err(KeyFault::Revoked)
        } else if bindings.is_empty() {
            Err(KeyFault::Unbound)
        } else {
            Ok(end_of(primary.created_at(), bindings.iter().find_map(|binding| binding.key_expiration_time())))
        };

        let may_sign = bindings.iter().find_map(|binding| allows_signing(binding)).unwrap_or(true);
        let mut keys = vec![SigningKey {
            key: Key::Primary(primary.clone()),
            signer: Signer::new(&name, fingerprint_of(primary)),
            validity: if may_sign { validity } else { Err(KeyFault::NotForSigning) },
        }];
        keys.extend(self.subkeys.iter().map(|subkey| SigningKey {
            key: Key::Subkey(subkey.clone()),
            signer: Signer::new(&name, fingerprint_of(subkey)),
            validity: validity.and_then(|primary_end| self.subkey_validity(subkey, primary_end)),
        }));
        keys
    }

    fn subkey_validity(
        &self,
        subkey: &PublicSubkey,
        primary_end: Option<Timestamp>,
    ) -> Result<Option<Timestamp>, KeyFault> {
        let is_about_it = |signature: &Signature| signature.verify_subkey_binding(&self.primary, subkey).is_ok();
        if self.newest(SignatureType::SubkeyRevocation, is_about_it).is_some() {
            return Err(KeyFault::Revoked);
        }
        let binding = self.newest(SignatureType::SubkeyBinding, is_about_it).ok_or(KeyFault::Unbound)?;
        if allows_signing(binding) == Some(false) {
            return Err(KeyFault::NotForSigning);
        }
        // Without the subkey's consent, anybody could claim another's key and with it their commits.
        let consent = binding.embedded_signature().ok_or(KeyFault::Unbound)?;
        consent.verify_primary_key_binding(subkey, &self.primary).map_err(|_| KeyFault::Unbound)?;
        let end = end_of(subkey.created_at(), binding.key_expiration_time());
        Ok([end, primary_end].into_iter().flatten().min())
    }

    /// The newest self-signature on a user ID, unless that revokes it.
    fn certification(&self, id: &UserId) -> Option<&Signature> {
        let is_revocation = |signature: &Signature| signature.typ() == Some(SignatureType::CertRevocation);
        let is_about_it =
            |signature: &&Signature| signature.verify_certification(&self.primary, Tag::UserId, id).is_ok();
        let valid = self.self_signatures.iter().filter(is_about_it);
        let newest = valid.max_by_key(|signature| (created(signature), is_revocation(signature)))?;
        (!is_revocation(newest)).then_some(newest)
    }

    fn newest(&self, kind: SignatureType, is_valid: impl Fn(&Signature) -> bool) -> Option<&Signature> {
        let valid =
            self.self_signatures.iter().filter(|signature| signature.typ() == Some(kind) && is_valid(signature));
        valid.max_by_key(|signature| created(signature))
    }
}

fn created(signature: &Signature) -> Option<u32> {
    signature.created().map(|time| time.as_secs())
}

/// `None` if it does not say what the key is for.
fn allows_signing(binding: &Signature) -> Option<bool> {
    binding.config()?.hashed_subpackets().find_map(|subpacket| match &subpacket.data {
        SubpacketData::KeyFlags(flags) => Some(flags.sign()),
        _ => None,
    })
}
