//! Cosign's public keys, and its two forms of signature. No transparency log is asked: the key alone is trusted.

use base64::prelude::*;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use sha2::{Digest, Sha256, Sha512};
use webpki::RawPublicKeyEntity;

use crate::{Fault, Signer};

const CLASSIC_TYPE: &str = "cosign container image signature";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// What `cosign sign` states. The same key may also attest other things, such as a scan that failed.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
/// What comes before the 32 bytes of an Ed25519 key in its DER (RFC 8410).
const ED25519_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

/// A signature as a registry holds it.
#[derive(Clone, Copy)]
pub enum ChartSignature<'a> {
    /// A "simple signing" payload, and its signature in base64.
    Classic { payload: &'a [u8], signature: &'a str },
    /// A Sigstore bundle, as JSON.
    Bundle(&'a [u8]),
}

pub(crate) struct Key {
    pub signer: Signer,
    der: SubjectPublicKeyInfoDer<'static>,
}

/// What both forms come to.
struct Claim {
    message: Vec<u8>,
    signature: Vec<u8>,
    /// The digests of the manifests that the message vouches for.
    digests: Vec<String>,
}

impl Key {
    pub fn parse(name: &str, pem: &str) -> Result<Self, &'static str> {
        const DAMAGED: &str = "this public key is damaged";
        let der = SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes()).map_err(|_| DAMAGED)?;
        RawPublicKeyEntity::try_from(&der).map_err(|_| DAMAGED)?;
        // A Sigstore bundle has the same digest as its `hint`.
        let fingerprint = format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(&der)));
        Ok(Self { signer: Signer::new(name, fingerprint), der })
    }

    /// The hash and padding depend on cosign's version and on where the key is kept, and no signature names them.
    fn has_signed(&self, claim: &Claim) -> bool {
        let Ok(key) = RawPublicKeyEntity::try_from(&self.der) else { return false };
        let algorithms = fleet_http::crypto_provider().signature_verification_algorithms.all;
        algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, &claim.message, &claim.signature).is_ok())
            || self.verify_ed25519ph(claim).is_some()
    }

    /// With an Ed25519 key, cosign 3 signs a hash of the message, which TLS libraries have no use for.
    fn verify_ed25519ph(&self, claim: &Claim) -> Option<()> {
        let key = ed25519_dalek::VerifyingKey::try_from(self.der.strip_prefix(&ED25519_PREFIX)?).ok()?;
        let signature = ed25519_dalek::Signature::from_slice(&claim.signature).ok()?;
        key.verify_prehashed_strict(Sha512::new_with_prefix(&claim.message), None, &signature).ok()
    }
}

/// The first of the keys that has signed the manifest with this digest.
pub(crate) fn verify(keys: &[Key], digest: &str, signatures: &[ChartSignature]) -> Result<Signer, Fault> {
    let mut fault = if signatures.is_empty() { Fault::Unsigned } else { Fault::NoTrustedSignature };
    for claim in signatures.iter().filter_map(|signature| signature.claim()) {
        let Some(key) = keys.iter().find(|key| key.has_signed(&claim)) else { continue };
        if claim.digests.iter().any(|signed| signed == digest) {
            return Ok(key.signer.clone());
        }
        fault = Fault::Transplanted(key.signer.clone());
    }
    Err(fault)
}

impl ChartSignature<'_> {
    fn claim(self) -> Option<Claim> {
        match self {
            Self::Classic { payload, signature } => classic_claim(payload, signature),
            Self::Bundle(bundle) => bundle_claim(bundle),
        }
    }
}

fn classic_claim(payload: &[u8], signature: &str) -> Option<Claim> {
    let content: Value = serde_json::from_slice(payload).ok()?;
    let critical = &content["critical"];
    let digest = critical["image"]["docker-manifest-digest"].as_str().filter(|_| critical["type"] == CLASSIC_TYPE);
    let signature = BASE64_STANDARD.decode(signature.trim()).ok()?;
    Some(Claim { message: payload.to_vec(), signature, digests: Vec::from_iter(digest.map(str::to_owned)) })
}

/// A bundle holds an in-toto statement in a DSSE envelope with exactly one signature.
fn bundle_claim(bundle: &[u8]) -> Option<Claim> {
    let bundle: Value = serde_json::from_slice(bundle).ok()?;
    let envelope = &bundle["dsseEnvelope"];
    let decoded = |field: &Value| BASE64_STANDARD.decode(field.as_str()?).ok();
    let payload = decoded(&envelope["payload"])?;
    let signature = decoded(&envelope["signatures"][0]["sig"])?;
    let statement: Value = serde_json::from_slice(&payload).ok()?;

    let mut digests = Vec::new();
    if statement["predicateType"] == SIGN_PREDICATE {
        let subjects = statement["subject"].as_array()?.iter();
        digests
            .extend(subjects.filter_map(|subject| Some(format!("sha256:{}", subject["digest"]["sha256"].as_str()?))));
    }
    // The type is part of what is signed, so an envelope of another type fails to verify.
    let preamble = format!("DSSEv1 {} {STATEMENT_TYPE} {} ", STATEMENT_TYPE.len(), payload.len());
    Some(Claim { message: [preamble.as_bytes(), &payload].concat(), signature, digests })
}
