//! Where the servers are and how to sign in, from an endpoint's settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{Auth, AuthError, ConnectOptions, ServerAddr};
use nkeys::KeyPair;
use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::text::BYTE_ORDER_MARK;
use crate::transport::{Endpoint, Tls, tls};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// The servers of one cluster.
#[derive(Clone, Debug)]
pub(super) struct Servers {
    /// Without their credentials, because the client logs addresses.
    pub(super) addresses: Vec<ServerAddr>,
    login: Login,
    tls: Tls,
}

#[derive(Clone, Debug)]
enum Login {
    Anonymous,
    Token(SecretString),
    Password(String, SecretString),
    File(PathBuf),
}

impl Servers {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Servers> {
        endpoint.tls.check_pair()?;
        let servers = endpoint.url.expose_secret().split(',').map(parse);
        let (addresses, logins): (Vec<_>, Vec<_>) = servers.collect::<Option<_>>().ok_or_else(|| {
            Error::config(
                "`url` is not a NATS URL; write nats://HOST:PORT or tls://HOST:PORT, with commas \
                 between servers, and percent-encode any of `,/?#@` in a password",
            )
        })?;
        let login = match (logins.into_iter().flatten().next(), endpoint.credentials.clone()) {
            (Some(_), Some(_)) => {
                return Err(Error::config("both `url` and `credentials` sign in; keep one"));
            }
            (login, file) => login.or(file.map(Login::File)).unwrap_or(Login::Anonymous),
        };
        Ok(Servers { addresses, login, tls: endpoint.tls.clone() })
    }

    /// Adds the certificates and the deadlines. The files are read each time, so that they can be renewed.
    pub(super) fn configure(&self, options: ConnectOptions) -> Result<ConnectOptions> {
        let insists =
            self.tls != Tls::default() || self.addresses.iter().any(ServerAddr::tls_required);
        // The client's own configuration panics in a program that has two TLS providers.
        let options = match tls::client_config(&self.tls, true) {
            config if insists => options.tls_client_config(config?),
            // A server can ask for TLS at a nats:// URL too.
            Ok(config) => options.tls_client_config(config).tls_optional(),
            // A system without root certificates can still speak plain text.
            Err(_) => options,
        };
        Ok(options
            .name("counterfoil")
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .ignore_discovered_servers())
    }

    /// Answers a server's challenge. A file is read each time, so that it can be rotated.
    pub(super) fn sign_in(&self, nonce: &[u8]) -> Result<Auth, AuthError> {
        let mut auth = Auth::new();
        match &self.login {
            Login::Anonymous => {}
            Login::Token(token) => auth.token = Some(token.expose_secret().to_owned()),
            Login::Password(user, password) => {
                auth.username = Some(user.clone());
                auth.password = Some(password.expose_secret().to_owned());
            }
            Login::File(path) => {
                return sign(path, nonce).map_err(|error| {
                    AuthError::new(format_args!("`credentials` {}: {error}", path.display()))
                });
            }
        }
        Ok(auth)
    }

    /// The hosts and ports, for messages.
    pub(super) fn describe(&self) -> String {
        let place = |address: &ServerAddr| format!("{}:{}", address.host(), address.port());
        self.addresses.iter().map(place).collect::<Vec<_>>().join(", ")
    }
}

fn parse(url: &str) -> Option<(ServerAddr, Option<Login>)> {
    let mut url = Url::parse(url.trim()).ok()?;
    let bare = matches!(url.path(), "" | "/") && url.query().or(url.fragment()).is_none();
    if !matches!(url.scheme(), "nats" | "tls") || !bare {
        return None;
    }
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = match (url.username(), url.password()) {
        ("", None) => None,
        (token, None) => Some(Login::Token(decode(token).into())),
        (user, Some(password)) => Some(Login::Password(decode(user), decode(password).into())),
    };
    url.set_password(None).and(url.set_username("")).ok()?;
    Some((ServerAddr::from_url(url).ok()?, login))
}

/// Signs with a `.creds` file, which holds a JWT and a seed, or with a bare nkey seed.
fn sign(path: &Path, nonce: &[u8]) -> Result<Auth, String> {
    let text = crate::text::read(path).map_err(|error| error.to_string())?;
    let text = text.replace(BYTE_ORDER_MARK, "");
    let line = |start| text.lines().map(str::trim).find(|line| line.starts_with(start));
    let key = line("SU").and_then(|seed| KeyPair::from_seed(seed).ok());
    let key = key.ok_or("it holds no user's nkey seed; use a .creds or .nk file")?;
    let mut auth = Auth::new();
    auth.signature = Some(key.sign(nonce).map_err(|error| error.to_string())?);
    auth.jwt = line("eyJ").map(str::to_owned);
    auth.nkey = auth.jwt.is_none().then(|| key.public_key());
    Ok(auth)
}
