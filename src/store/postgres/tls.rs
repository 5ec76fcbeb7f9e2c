//! `sslmode` and the certificates, with the meanings that libpq gives them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(super) struct Tls {
    mode: Option<Mode>,
    /// A file of certificates, or `system`.
    pub(super) roots: Option<PathBuf>,
    pub(super) certificate: Option<PathBuf>,
    pub(super) key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug)]
struct Verifier {
    /// `None` if any certificate will do.
    trusted: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    pub(super) fn set_mode(&mut self, name: &str) -> Option<()> {
        self.mode = Some(match name {
            "disable" => Mode::Disable,
            "allow" | "prefer" => Mode::Prefer,
            "require" => Mode::Require,
            "verify-ca" => Mode::VerifyCa,
            "verify-full" => Mode::VerifyFull,
            _ => return None,
        });
        Some(())
    }

    /// Whether to ask for TLS, and whether to require it.
    pub(super) fn ssl_mode(&self) -> SslMode {
        match self.mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        #[allow(
            deprecated,
            reason = "for want of post-quantum key exchange; aws-lc is slow to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let verifier = Verifier {
            trusted: self.trusted()?.map(|certificates| {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates.clone());
                (roots, certificates)
            }),
            checks_name: self.mode() == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.certificate {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let key_path = self.key.as_ref().unwrap_or(path);
                let key = PrivateKeyDer::from_pem_file(key_path)
                    .map_err(|why| unusable(key_path, why))?;
                builder
                    .with_client_auth_cert(certificates(path)?, key)
                    .map_err(|why| unusable(path, why))?
            }
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    fn mode(&self) -> Mode {
        // Anyone can get some certificate that the system trusts, so the name must be checked too.
        match (self.mode, self.trusts_system()) {
            (None, true) => Mode::VerifyFull,
            (Some(mode), true) if mode >= Mode::Require => Mode::VerifyFull,
            (mode, _) => mode.unwrap_or(Mode::Prefer),
        }
    }

    fn trusts_system(&self) -> bool {
        match &self.roots {
            Some(path) => path == "system",
            None => self.mode >= Some(Mode::VerifyCa),
        }
    }

    fn trusted(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        match &self.roots {
            _ if self.mode() == Mode::Disable => Ok(None),
            _ if self.trusts_system() => Ok(Some(rustls_native_certs::load_native_certs().certs)),
            path => path.as_deref().map(certificates).transpose(),
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some((roots, certificates)) = &self.trusted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            // PostgreSQL's manual gives a server a self-signed root, which fails the chain check.
            if !certificates.contains(certificate) {
                let all = self.algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match all.map_err(|why| unusable(path, why))? {
        none if none.is_empty() => Err(unusable(path, "it holds no certificate")),
        some => Ok(some),
    }
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot use {}: {why}", path.display()), "name a file in the PEM format")
}
