//! `sslmode` and the files of certificates, with the meanings and the defaults that libpq gives them.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode as _;

use super::fault::Fault;
use super::libpq::Parameters;
use super::server_certificate::{Trust, Verifier};
use crate::error::{ErrorKind, Result};

#[derive(Clone, Debug)]
pub(super) struct Tls {
    mode: Mode,
    roots: Roots,
    /// Files, or a folder of them. Any may be missing.
    revocations: Vec<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

#[derive(Clone, Debug)]
enum Roots {
    /// Any certificate will do.
    None,
    File(PathBuf),
    System,
}

impl Tls {
    pub(super) fn new(parameters: &Parameters) -> Result<Self> {
        let is_required = parameters.text("requiressl").is_some_and(|it| it.starts_with('1'));
        let mode = parameters.choice("sslmode", &MODES)?.or(is_required.then_some(Mode::Require));
        let roots = Roots::new(parameters, mode >= Some(Mode::VerifyCa));
        let mode = match (mode, &roots) {
            // Anyone can get some certificate that the system trusts, so the name must be checked too.
            (None | Some(Mode::Require | Mode::VerifyCa), Roots::System) => Mode::VerifyFull,
            (mode, _) => mode.unwrap_or(Mode::Prefer),
        };
        let mut revocations = Vec::from_iter(parameters.path("sslcrl"));
        revocations.extend(parameters.path("sslcrldir"));
        if revocations.is_empty() {
            revocations.extend(usual_file("root.crl"));
        }
        let uses = [("disable", false), ("allow", true), ("require", true)];
        let has_certificate = parameters.choice("sslcertmode", &uses)?.unwrap_or(true);
        let certificate = parameters.path("sslcert").or_else(|| usual_file("postgresql.crt"));
        Ok(Self {
            mode,
            roots,
            revocations,
            certificate: certificate.filter(|_| has_certificate),
            key: parameters.path("sslkey").or_else(|| usual_file("postgresql.key")),
            versions: allowed_versions(parameters)?,
            sends_name: parameters.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true),
        })
    }

    /// Whether to ask for TLS. The second way is tried if the server refuses the first.
    pub(super) fn modes_to_try(&self) -> &'static [SslMode] {
        match self.mode {
            Mode::Disable => &[SslMode::Disable],
            Mode::Allow => &[SslMode::Disable, SslMode::Prefer],
            Mode::Prefer => &[SslMode::Prefer, SslMode::Disable],
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => &[SslMode::Require],
        }
    }

    /// Reads the files that a connection in `mode` needs.
    pub(super) fn connector(&self, mode: SslMode) -> Result<MakeRustlsConnect, Fault> {
        #[allow(
            deprecated,
            reason = "for want of post-quantum key exchange; aws-lc is slow to build"
        )]
        let provider = Arc::new(ring::default_provider());
        let (trust, identity) = match mode {
            SslMode::Disable => (None, None),
            _ => (self.trust()?, self.identity(&provider)?),
        };
        let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .expect("ring has both versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(it) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(it))),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        config.enable_sni = self.sends_name;
        Ok(MakeRustlsConnect::new(config))
    }

    fn trust(&self) -> Result<Option<Trust>, Fault> {
        let roots = match &self.roots {
            Roots::None => return Ok(None),
            Roots::File(path) => read_pem(path)?,
            Roots::System => rustls_native_certs::load_native_certs().certs,
        };
        Ok(Some(Trust {
            roots,
            is_private: matches!(self.roots, Roots::File(_)),
            revocations: self.read_revocations()?,
            checks_name: self.mode == Mode::VerifyFull,
        }))
    }

    fn read_revocations(&self) -> Result<Vec<CertificateList>, Fault> {
        let mut lists = Vec::new();
        for path in self.revocations.iter().flat_map(|path| revocation_files(path)) {
            for der in read_pem::<CertificateRevocationListDer>(&path)? {
                lists.push(CertificateList::from_der(&der).map_err(|why| unusable(&path, why))?);
            }
        }
        Ok(lists)
    }

    /// The client's certificate, if there is one. Only the server judges it, since rustls would
    /// refuse the kind that PostgreSQL's manual makes.
    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, Fault> {
        let Some(path) = self.certificate.as_ref().filter(|it| it.exists()) else {
            return Ok(None);
        };
        let chain: Vec<CertificateDer> = read_pem(path)?;
        // Without a file of its own, the key may be in the certificate's.
        let key_path = self.key.as_ref().filter(|it| it.exists()).unwrap_or(path);
        let key = provider.key_provider.load_private_key(read_key(key_path)?);
        Ok(Some(CertifiedKey::new(chain, key.map_err(|why| unusable(key_path, why))?)))
    }
}

impl Roots {
    /// A file that exists is used in every mode, which makes `require` act as `verify-ca`.
    fn new(parameters: &Parameters, must_verify: bool) -> Self {
        if parameters.text("sslrootcert").is_some_and(|name| name == "system") {
            return Self::System;
        }
        match (parameters.path("sslrootcert"), usual_file("root.crt").filter(|it| it.exists())) {
            (Some(named), _) if must_verify || named.exists() => Self::File(named),
            (Some(named), _) => {
                let path = named.display();
                tracing::warn!("there is no {path}, so the server's certificate is not checked");
                Self::None
            }
            (None, Some(usual)) => Self::File(usual),
            (None, None) if must_verify => Self::System,
            (None, None) => Self::None,
        }
    }
}

fn usual_file(name: &str) -> Option<PathBuf> {
    super::libpq::user_file(&format!(".postgresql/{name}"), name)
}

fn allowed_versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let lowest = parameters.choice("ssl_min_protocol_version", &minors)?.unwrap_or(2);
    let highest = parameters.choice("ssl_max_protocol_version", &minors)?.unwrap_or(3);
    let known = [(3, &TLS13), (2, &TLS12)].into_iter();
    let allowed = known.filter(|(minor, _)| (lowest..=highest).contains(minor));
    match Vec::from_iter(allowed.map(|(_, version)| version)) {
        none if none.is_empty() => {
            Err(parameters.refusal("ssl_max_protocol_version", "must allow TLSv1.2 or TLSv1.3"))
        }
        some => Ok(some),
    }
}

/// In a folder, `openssl rehash` gives each list a name that ends in `.r0`, `.r1` and so on.
fn revocation_files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else {
        return Vec::from_iter(path.exists().then(|| path.to_owned()));
    };
    let is_list = |path: &PathBuf| {
        let number = path.extension().and_then(|ending| ending.to_str()?.strip_prefix('r'));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    entries.flatten().map(|entry| entry.path()).filter(is_list).collect()
}

fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>, Fault> {
    let all: Result<Vec<T>, _> = T::pem_slice_iter(&read(path)?).collect();
    match all.map_err(|why| unusable(path, why))? {
        none if none.is_empty() => Err(unusable(path, "it holds nothing of the expected kind")),
        some => Ok(some),
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Fault> {
    let bytes = read(path)?;
    if memchr::memmem::find(&bytes, b"ENCRYPTED").is_some() {
        return Err(Fault::Refused {
            kind: ErrorKind::Io,
            why: format!("the key in {} is encrypted", path.display()),
            hint: "make a plain copy with `openssl pkey`, and name it with `sslkey`",
        });
    }
    let key = PrivateKeyDer::from_pem_slice(&bytes).or_else(|_| PrivateKeyDer::try_from(bytes));
    key.map_err(|_| unusable(path, "it holds no private key, so name one with `sslkey`"))
}

fn read(path: &Path) -> Result<Vec<u8>, Fault> {
    let bytes = std::fs::read(path).map_err(|why| unusable(path, why))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unusable(path: &Path, why: impl Display) -> Fault {
    let why = format!("cannot use {}: {why}", path.display());
    Fault::Refused { kind: ErrorKind::Io, why, hint: "name a file in the PEM format" }
}
