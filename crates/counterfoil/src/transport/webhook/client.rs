//! The HTTP client, with each of its defaults set on purpose.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, Proxy, redirect, retry};
use secrecy::ExposeSecret;
use url::Url;

use super::MAX_REQUESTS;
use crate::transport::{Endpoint, tls};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Many servers close an idle connection after five seconds, and a request that crosses that close fails.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A client that signs in as the endpoint says, and the URL without its user and password.
pub(super) fn of(endpoint: &Endpoint) -> Result<(Client, Url)> {
    let mut url = http_url("url", endpoint.url.expose_secret())?;
    let authorization = take_authorization(&mut url, endpoint)?;
    let proxy = endpoint.options.get("proxy");
    let proxy = proxy.map(|proxy| http_url("options.proxy", proxy.expose_secret())).transpose()?;
    let encrypted = proxy.iter().chain([&url]).any(|hop| hop.scheme() == "https");
    // The relay owns retries and the overall timeout. Everything else that could
    // send an event twice, or elsewhere, or depend on the environment, is off.
    let mut client = Client::builder()
        .tls_backend_preconfigured(tls::client_config(&endpoint.tls, encrypted)?)
        .http1_only()
        .redirect(redirect::Policy::none())
        .referer(false)
        .retry(retry::never())
        .no_proxy()
        .no_decompression()
        .no_hickory_dns()
        .connection_verbose(false)
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_REQUESTS)
        .tcp_nodelay(true)
        .tcp_keepalive(Duration::from_secs(15))
        .user_agent(concat!("counterfoil/", env!("CARGO_PKG_VERSION")))
        .default_headers(authorization.map(|value| (AUTHORIZATION, value)).into_iter().collect());
    if let Some(proxy) = proxy {
        let proxy = Proxy::all(proxy);
        client = client.proxy(proxy.map_err(|error| Error::config(error.without_url()))?);
    }
    Ok((client.build().map_err(Error::config)?, url))
}

fn http_url(setting: &str, text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => {
            Err(Error::config(format_args!("`{setting}` must start with http:// or https://")))
        }
        Err(error) => Err(Error::config(format_args!("`{setting}` is not a URL: {error}"))),
    }
}

/// The `Authorization` header, if any. The URL loses its user and password.
fn take_authorization(url: &mut Url, endpoint: &Endpoint) -> Result<Option<HeaderValue>> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let _ = (url.set_username(""), url.set_password(None));
    let token = endpoint.options.get("token").map(|token| token.expose_secret().trim());
    let value = match (login.as_str(), token) {
        (":", None) => return Ok(None),
        (":", Some("")) => return Err(Error::config("`options.token` is empty")),
        (":", Some(token)) => format!("Bearer {token}"),
        (login, None) => {
            format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(login))))
        }
        (_, Some(_)) => {
            return Err(Error::config("`url` has a user and `options.token` is set; keep one"));
        }
    };
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| Error::config("`options.token` holds a control character"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}
