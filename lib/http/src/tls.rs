use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::Error;

/// Whom a request trusts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// PEM certificates, trusted beside the system's.
    pub ca_bundle: Vec<u8>,
    pub insecure: bool,
}

impl Tls {
    pub(crate) fn config(&self) -> Result<ClientConfig, Error> {
        let roots: Vec<_> = CertificateDer::pem_slice_iter(&self.ca_bundle)
            .collect::<Result<_, _>>()
            .map_err(|_| Error::BadCaBundle)?;
        if roots.is_empty() && !self.ca_bundle.trim_ascii().is_empty() {
            return Err(Error::BadCaBundle);
        }
        #[allow(deprecated, reason = "kube brings ring, and one provider is enough")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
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
                if (fault == CertificateError::UnknownIssuer || is_authority(&fault))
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
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// `openssl req -x509` marks a self-signed certificate as an authority, which webpki refuses for a server. rustls
/// hands that fault on without a type that we could name.
fn is_authority(fault: &CertificateError) -> bool {
    matches!(fault, CertificateError::Other(cause) if format!("{cause:?}").contains("CaUsedAsEndEntity"))
}

/// rustls's own text for an expiry holds the current time, which would change a status at every attempt.
pub(crate) fn describe(fault: &CertificateError) -> String {
    match fault {
        CertificateError::UnknownIssuer => "signed by an unknown authority".into(),
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => "expired".into(),
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => "not valid yet".into(),
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "issued for another name".into()
        }
        fault if is_authority(fault) => "self-signed".into(),
        fault => fault.to_string(),
    }
}
