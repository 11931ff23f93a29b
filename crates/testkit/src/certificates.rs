//! A throwaway certificate authority, with a server's and a client's certificate.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::Scratch;

/// The paths of PEM files, which last as long as this value. Keys are in PKCS #8.
#[derive(Debug)]
pub struct Certificates {
    /// The authority that signed both certificates.
    pub ca: PathBuf,
    /// A server's certificate for `localhost` and `127.0.0.1`.
    pub server_cert: PathBuf,
    /// The server's private key.
    pub server_key: PathBuf,
    /// A client's certificate, with the common name `client`.
    pub client_cert: PathBuf,
    /// The client's private key.
    pub client_key: PathBuf,
    _scratch: Scratch,
}

impl Certificates {
    /// Makes a new authority and its certificates.
    pub fn new() -> Result<Certificates> {
        let scratch = Scratch::new()?;
        let mut authority = params("Counterfoil test authority", &[])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let issue = |name: &str, hosts: &[&str], purpose| -> Result<(PathBuf, PathBuf)> {
            let (mut params, key) = (params(name, hosts)?, KeyPair::generate()?);
            params.extended_key_usages = vec![purpose];
            params.use_authority_key_identifier_extension = true;
            let certificate = params.signed_by(&key, &authority)?;
            Ok((
                scratch.write(format!("{name}.crt"), certificate.pem())?,
                scratch.write(format!("{name}.key"), key.serialize_pem())?,
            ))
        };
        let (server_cert, server_key) =
            issue("localhost", &["localhost", "127.0.0.1"], ExtendedKeyUsagePurpose::ServerAuth)?;
        let (client_cert, client_key) = issue("client", &[], ExtendedKeyUsagePurpose::ClientAuth)?;
        let ca = scratch.write("ca.crt", authority.pem())?;
        Ok(Certificates { ca, server_cert, server_key, client_cert, client_key, _scratch: scratch })
    }

    /// Saves the client's files again as an editor on Windows does, with a byte order mark and
    /// CRLF. The authority comes second in a bundle that was joined from two such files.
    pub fn save_as_on_windows(&self) -> Result<()> {
        let saved = |path| -> Result<String> {
            Ok(format!("\u{feff}{}", fs::read_to_string(path)?.replace('\n', "\r\n")))
        };
        fs::write(&self.ca, saved(&self.server_cert)? + &saved(&self.ca)?)?;
        fs::write(&self.client_cert, saved(&self.client_cert)?)?;
        Ok(fs::write(&self.client_key, saved(&self.client_key)?)?)
    }
}

fn params(common_name: &str, hosts: &[&str]) -> Result<CertificateParams> {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}
