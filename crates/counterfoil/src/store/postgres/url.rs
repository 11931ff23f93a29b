//! A connection URL, read as libpq would where sqlx reads it otherwise.

use std::env;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::{Error, Result};

const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

const FORM: &str = "write postgres://HOST:PORT/DATABASE, with USER:PASSWORD@ before the host, and percent-encode each part";
const ONE_HOST: &str =
    "it names several hosts; give one that always leads to the primary, such as a proxy's";

pub(in crate::store) fn options(url: &str) -> Result<PgConnectOptions> {
    let url = parse(url)?;
    let options = secure(PgConnectOptions::from_url(&url).map_err(wrong)?, &url)?;
    if options.get_host().contains(',') {
        return Err(wrong(ONE_HOST));
    }
    let name = options.get_application_name().unwrap_or("counterfoil").to_owned();
    // PgBouncer refuses extra_float_digits, and before 1.21 it loses named statements.
    Ok(options
        .application_name(&name)
        .extra_float_digits(None)
        .statement_cache_capacity(0)
        .disable_statement_logging())
}

fn parse(text: &str) -> Result<Url> {
    let rest = text.split_once("://").map_or("", |(_, rest)| rest);
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let url = match authority.rsplit_once('@').unwrap_or(("", authority)) {
        (_, hosts) if hosts.contains(',') => return Err(wrong(ONE_HOST)),
        // The usual spelling for a socket, which the parser takes only without a login.
        (login, "") if !login.is_empty() => {
            let login =
                login.replace('+', "%2B").replace('&', "%26").replacen(':', "&password=", 1);
            let joint = if tail.contains('?') { '&' } else { '?' };
            Url::parse(&format!("postgres://{tail}{joint}user={login}"))
        }
        _ => Url::parse(text),
    };
    let url = url.map_err(|error| wrong(format_args!("{error}; {FORM}")))?;
    // A bare / ? or # ends a password early. Its parts would be taken for a host, and show in errors.
    let names = || url.query_pairs().map(|(name, _)| name);
    if url.fragment().is_some() || url.path().contains('@') || names().any(|it| it.contains('@')) {
        return Err(wrong(format_args!("it has a stray @ or #; {FORM}")));
    }
    // sqlx would log an unknown parameter with its value and go on: a mistyped sslmode would mean no TLS.
    if let Some(name) = names().find(|name| !PARAMETERS.contains(&&**name)) {
        let known = PARAMETERS.join(", ");
        return Err(wrong(format_args!(
            "it has the parameter `{name}`; the known ones are {known}"
        )));
    }
    Ok(url)
}

/// Checks the server's certificate wherever libpq would.
fn secure(options: PgConnectOptions, url: &Url) -> Result<PgConnectOptions> {
    let setting = |name, variable| {
        let given = url.query_pairs().filter(|(it, _)| it == name).last();
        let value = given.map(|(_, value)| value.into_owned()).or_else(|| env::var(variable).ok());
        value.filter(|value| !value.is_empty())
    };
    // sqlx takes a mistyped variable for `prefer`.
    if setting("sslmode", "PGSSLMODE").is_some_and(|mode| mode.parse::<PgSslMode>().is_err()) {
        return Err(Error::config(
            "PGSSLMODE must be disable, allow, prefer, require, verify-ca or verify-full",
        ));
    }
    Ok(match (options.get_ssl_mode(), setting("sslrootcert", "PGSSLROOTCERT").as_deref()) {
        // Anyone can have a certificate that the system trusts, so only its name proves anything.
        (_, Some("system")) | (PgSslMode::VerifyCa, None) => {
            options.ssl_root_cert_from_pem(Vec::new()).ssl_mode(PgSslMode::VerifyFull)
        }
        (PgSslMode::Require, Some(_)) => options.ssl_mode(PgSslMode::VerifyCa),
        // sqlx would never try TLS.
        (PgSslMode::Allow, _) => options.ssl_mode(PgSslMode::Prefer),
        _ => options,
    })
}

fn wrong(problem: impl std::fmt::Display) -> Error {
    Error::config(format_args!("the database URL is wrong: {problem}"))
}
