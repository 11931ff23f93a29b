//! Turns an endpoint's PEM files into a TLS client configuration.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use super::Tls;
use crate::text::BYTE_ORDER_MARK;
use crate::{Error, Result};

/// Read once, since an outage is probed with a new connection many times a second.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Checks the settings, without reading their files.
///
/// With a URL that is not `encrypted`, TLS settings are an error, because their
/// owner believes that the connection is protected.
pub(super) fn check(tls: &Tls, encrypted: bool) -> Result<()> {
    if !encrypted && *tls != Tls::default() {
        return Err(Error::config(
            "`tls` is set, but `url` is not encrypted; use its TLS scheme, or remove `tls`",
        ));
    }
    tls.check_pair()
}

/// Trusts `tls.ca` alone if it is set, and otherwise the system's roots.
pub(super) fn client_config(tls: &Tls, encrypted: bool) -> Result<ClientConfig> {
    check(tls, encrypted)?;
    let mut roots = RootCertStore::empty();
    if let Some(ca) = &tls.ca {
        for certificate in certificates("ca", ca)? {
            roots.add(certificate).map_err(|error| unusable("ca", ca, error))?;
        }
    } else if encrypted {
        roots.clone_from(&SYSTEM_ROOTS);
        if roots.is_empty() {
            return Err(Error::config(
                "this system has no root certificates; install them, or set `tls.ca`",
            ));
        }
    }
    // Naming the provider here leaves the process-wide default to the application.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is simple to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::config)?
        .with_root_certificates(roots);
    match (&tls.cert, &tls.key) {
        (Some(cert), Some(key)) => builder
            .with_client_auth_cert(certificates("cert", cert)?, private_key(key)?)
            .map_err(|error| unusable("key", key, error)),
        _ => Ok(builder.with_no_client_auth()),
    }
}

// The PEM parser's errors quote the file, which may hold a key, so they are not passed on.
fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(setting, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(setting, path, "it holds no certificate in PEM form")),
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(&read("key", path)?)
        .map_err(|_| unusable("key", path, "it holds no unencrypted private key in PEM form"))
}

/// The parser skips a first line that has a byte order mark, and a bundle that was joined from
/// files has one at each. The text between the sections may be in any encoding.
fn read(setting: &str, path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::File::open(path)
        .and_then(crate::text::read_bytes)
        .map_err(|error| unusable(setting, path, error))?;
    Ok(String::from_utf8_lossy(&bytes).replace(BYTE_ORDER_MARK, "").into_bytes())
}

fn unusable(setting: &str, path: &Path, cause: impl Display) -> Error {
    Error::config(format_args!("cannot use {} as `tls.{setting}`: {cause}", path.display()))
}
