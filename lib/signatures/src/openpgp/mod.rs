//! OpenPGP keys as `gpg --export` writes them, and detached signatures.

mod certificate;

use std::io::Read;

use jiff::{SignedDuration, Timestamp};
use pgp::armor::Dearmor;
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Packet, PacketParser, Signature, SignatureType};
use pgp::types::{ExpirationDuration, KeyDetails};

use crate::error::PRIVATE_KEY;
use crate::{Fault, Signer};
use certificate::{Certificate, SigningKey};

const DAMAGED: &str = "this is no OpenPGP public key, or it is damaged";

/// Several exports of one key are merged, so an older one beside it does not undo a revocation.
#[derive(Default)]
pub(crate) struct Keyring {
    certificates: Vec<Certificate>,
    /// Of primary keys. A revocation certificate comes without its key.
    revocations: Vec<Signature>,
}

impl Keyring {
    pub fn is_empty(&self) -> bool {
        self.certificates.is_empty()
    }

    pub fn add_armoured(&mut self, block: &str) -> Result<(), &'static str> {
        self.add(&dearmour(block.as_bytes()).ok_or(DAMAGED)?)
    }

    pub fn add(&mut self, export: &[u8]) -> Result<(), &'static str> {
        let mut current = None;
        let mut packets = PacketParser::new(export).peekable();
        packets.peek().ok_or(DAMAGED)?;
        for packet in packets {
            match packet.map_err(|_| DAMAGED)? {
                Packet::SecretKey(_) | Packet::SecretSubkey(_) => return Err(PRIVATE_KEY),
                Packet::Signature(signature) if signature.typ() == Some(SignatureType::KeyRevocation) => {
                    self.revocations.push(signature);
                }
                Packet::PublicKey(key) => {
                    let known = self.certificates.iter().position(|known| known.has_primary(&key));
                    current = Some(known.unwrap_or(self.certificates.len()));
                    if known.is_none() {
                        self.certificates.push(Certificate::new(key));
                    }
                }
                Packet::Marker(_) | Packet::Padding(_) | Packet::Trust(_) => {}
                packet => self.certificates[current.ok_or(DAMAGED)?].add(packet),
            }
        }
        Ok(())
    }

    pub fn verify(&self, payload: &[u8], armoured: &[u8], now: Timestamp) -> Result<Signer, Fault> {
        let bytes = dearmour(armoured).ok_or(Fault::Damaged)?;
        let packets: Vec<_> = PacketParser::new(&bytes[..]).take(2).collect();
        let [Ok(Packet::Signature(signature))] = &packets[..] else { return Err(Fault::Damaged) };
        if matches!(signature.hash_alg(), Some(HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)) {
            return Err(Fault::Unsupported("a weak hash (MD5, SHA-1 or RIPEMD-160)"));
        }
        let keys = self.find(|key| names_as_issuer(signature, key));
        let usable = keys.iter().find(|key| key.fault(now).is_none());
        let key = usable.or(keys.first()).ok_or_else(|| Fault::UnknownKey(issuer_of(signature)))?;
        let signer = key.signer.clone();
        if let Some(fault) = key.fault(now) {
            return Err(Fault::UnusableKey(signer, fault));
        }
        if !key.has_signed(payload, signature) {
            return Err(Fault::Altered(signer));
        }
        let end = signature.created().and_then(|created| end_of(created, signature.signature_expiration_time()));
        if end.is_some_and(|end| end <= now) {
            return Err(Fault::SignatureExpired(signer));
        }
        Ok(signer)
    }

    pub fn trusts(&self, fingerprint: &str, now: Timestamp) -> bool {
        self.find(|key| fingerprint_of(key) == fingerprint).iter().any(|key| key.fault(now).is_none())
    }

    /// The primary keys and subkeys that fit.
    fn find(&self, fits: impl Fn(&dyn KeyDetails) -> bool) -> Vec<&SigningKey> {
        let holders = self.certificates.iter().filter(|certificate| certificate.keys().any(&fits));
        holders.flat_map(|holder| holder.signing_keys(&self.revocations)).filter(|key| fits(key.details())).collect()
    }
}

fn dearmour(armoured: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    Dearmor::new(armoured).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn names_as_issuer(signature: &Signature, key: &dyn KeyDetails) -> bool {
    signature.issuer_fingerprint().contains(&&key.fingerprint())
        || signature.issuer_key_id().contains(&&key.legacy_key_id())
}

fn issuer_of(signature: &Signature) -> String {
    match (signature.issuer_fingerprint().first(), signature.issuer_key_id().first()) {
        (Some(fingerprint), _) => hex::encode_upper(fingerprint),
        (None, Some(id)) => hex::encode_upper(id),
        (None, None) => "that it does not name".into(),
    }
}

fn fingerprint_of(key: &dyn KeyDetails) -> String {
    hex::encode_upper(key.fingerprint())
}

/// `None` if it never ends.
fn end_of(start: pgp::types::Timestamp, lifetime: Option<ExpirationDuration>) -> Option<Timestamp> {
    let seconds = i64::from(start.as_secs()) + i64::from(lifetime?.as_secs()?);
    Some(Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds))
}
