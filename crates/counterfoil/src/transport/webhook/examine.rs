//! Examines a webhook by connecting and shaking hands. It sends no request, since a receiver may act on any.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use url::Url;

use crate::doctor::Finding;
use crate::transport::examine::unreachable;
use crate::transport::{Endpoint, Tls, tls};

const TIMEOUT: Duration = Duration::from_secs(5);

/// What of the endpoint the client does not tell.
pub(super) struct Probe {
    tls: Tls,
    proxy: Option<Url>,
    is_anonymous: bool,
}

impl Probe {
    pub(super) fn new(endpoint: &Endpoint) -> Probe {
        let has_user =
            Url::parse(endpoint.url.expose_secret()).is_ok_and(|url| !url.username().is_empty());
        let signs_in =
            has_user || endpoint.options.contains_key("token") || endpoint.tls.cert.is_some();
        Probe {
            tls: endpoint.tls.clone(),
            proxy: endpoint.options.get("proxy").and_then(|url| url.expose_secret().parse().ok()),
            is_anonymous: !signs_in && endpoint.secrets.is_empty(),
        }
    }

    pub(super) async fn examine(&self, url: &Url) -> Vec<Finding> {
        let (first_hop, tls) = (self.proxy.as_ref().unwrap_or(url).clone(), self.tls.clone());
        // A webhook's path is often its secret.
        let role = if self.proxy.is_some() { "the proxy " } else { "" };
        let place = format!("{role}{}", first_hop.origin().ascii_serialization());
        let connected = tokio::task::spawn_blocking(move || connect(&first_hop, &tls)).await;
        let mut findings = vec![match connected.map_err(io::Error::from).flatten() {
            Ok(()) => Finding::ok(
                "connection",
                format_args!("{place} takes connections; no request was sent"),
            ),
            Err(error) => unreachable(format_args!("cannot connect to {place}: {error}")),
        }];
        if url.scheme() == "http" && !is_loopback(url) {
            let message = "events and credentials cross the network unencrypted";
            findings.push(Finding::warning("security", message, "use an https:// URL"));
        }
        if self.is_anonymous {
            let message =
                "its requests are not signed, so the receiver cannot tell them from anyone's";
            findings.push(Finding::warning("security", message, "set `secret` or `options.token`"));
        }
        findings
    }
}

fn is_loopback(url: &Url) -> bool {
    host(url) == "localhost" || host(url).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

fn connect(url: &Url, tls: &Tls) -> io::Result<()> {
    let mut socket = Err(io::Error::other("its name has no address"));
    for address in url.socket_addrs(|| None)? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&address, TIMEOUT));
    }
    let mut socket = socket?;
    if url.scheme() == "https" {
        socket.set_read_timeout(Some(TIMEOUT))?;
        let config = Arc::new(tls::client_config(tls, true).map_err(io::Error::other)?);
        let name = ServerName::try_from(host(url).to_owned()).map_err(io::Error::other)?;
        let mut connection = ClientConnection::new(config, name).map_err(io::Error::other)?;
        connection.complete_io(&mut socket)?;
        if connection.is_handshaking() {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(())
}
