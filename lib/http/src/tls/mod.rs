//! Whom a connection trusts.

pub(crate) mod faults;
mod signatures;
#[cfg(test)]
mod tests;

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
pub use signatures::crypto_provider;

use crate::Error;

/// Whom a request trusts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// PEM certificates, trusted beside the system's.
    pub ca_bundle: Vec<u8>,
    pub insecure: bool,
}

impl Tls {
    /// Adds the trust that a second place of configuration grants.
    pub fn extend(&mut self, insecure: bool, ca_bundle: &[u8]) {
        self.insecure |= insecure;
        if !ca_bundle.is_empty() {
            self.ca_bundle.push(b'\n');
            self.ca_bundle.extend(ca_bundle);
        }
    }

    pub(crate) fn config(&self) -> Result<ClientConfig, Error> {
        let mut roots: Vec<_> = CertificateDer::pem_slice_iter(&self.ca_bundle)
            .collect::<Result<_, _>>()
            .map_err(|_| Error::BadCaBundle)?;
        // As in Go, one certificate that cannot be read does not spoil a bundle.
        roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
        if roots.is_empty() && !self.ca_bundle.trim_ascii().is_empty() {
            return Err(Error::BadCaBundle);
        }
        let provider = Arc::new(crypto_provider());
        let verifier = Verifier { roots, insecure: self.insecure, provider: provider.clone(), chain: OnceLock::new() };
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Setup(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

/// The system's verifier, which also accepts a server certificate that is itself in the CA bundle, as Go does.
#[derive(Debug)]
struct Verifier {
    roots: Vec<CertificateDer<'static>>,
    /// Any key is accepted, so its signature on the handshake proves nothing. Checking that would only refuse the
    /// certificates that webpki cannot read, such as those of X.509 version 1.
    insecure: bool,
    provider: Arc<CryptoProvider>,
    /// Made at the first handshake, so that plain HTTP needs no certificate store.
    chain: OnceLock<Result<rustls_platform_verifier::Verifier, rustls::Error>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let chain = self.chain.get_or_init(|| {
            rustls_platform_verifier::Verifier::new_with_extra_roots(self.roots.clone(), self.provider.clone())
        });
        match chain.as_ref().map_err(Clone::clone)?.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // Both faults are found after the dates were checked, which leaves the name.
            Err(rustls::Error::InvalidCertificate(fault))
                if (fault == CertificateError::UnknownIssuer || faults::is_authority(&fault))
                    && self.roots.iter().any(|root| root == certificate) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
