//! The connections to one Redis server, made when they are needed and dropped at any doubt.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    RedisResult,
};
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::sync::lock;
use crate::transport::{Endpoint, Tls, tls};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Server {
    host: String,
    port: u16,
    tls: Option<Tls>,
    login: RedisConnectionInfo,
    /// At most one for each call that has been in flight at once.
    idle: Mutex<Vec<Connection>>,
}

#[derive(Clone)]
struct Connection {
    commands: MultiplexedConnection,
    /// Dropping the task closes the socket, even one that is silent.
    _driver: Arc<JoinSet<()>>,
    /// The task ends when the server hangs up, as it does on a client that is idle for its `timeout`.
    task: AbortHandle,
}

impl Server {
    pub(super) fn new(endpoint: &Endpoint) -> Result<Server> {
        // The URL is never quoted: in a malformed one, the password could be anywhere.
        let malformed = || {
            Error::config(
                "a Redis `url` is redis:// or rediss:// and then \
                 [[USER]:PASSWORD@]HOST[:PORT][/DATABASE]; percent-encode the user and the password",
            )
        };
        let url = Url::parse(endpoint.url.expose_secret()).map_err(|_| malformed())?;
        if !matches!(url.scheme(), "redis" | "rediss")
            || url.query().or(url.fragment()).is_some()
            || (!url.username().is_empty() && url.password().is_none())
        {
            return Err(malformed());
        }
        let info = url.into_connection_info().map_err(|_| malformed())?;
        let (host, port, tls) = match info.addr().clone() {
            ConnectionAddr::TcpTls { host, port, .. } => (host, port, Some(endpoint.tls.clone())),
            ConnectionAddr::Tcp(host, port) => (host, port, None),
            _ => return Err(malformed()),
        };
        tls::check(&endpoint.tls, tls.is_some())?;
        Ok(Server { host, port, tls, login: info.redis_settings().clone(), idle: Mutex::default() })
    }

    /// Lends a connection, which is used again only after [`Lease::release`].
    pub(super) async fn lease(&self) -> RedisResult<Lease<'_>> {
        let idle =
            std::iter::from_fn(|| lock(&self.idle).pop()).find(|idle| !idle.task.is_finished());
        let connection = match idle {
            Some(connection) => connection,
            None => within(CONNECT_TIMEOUT, self.connect()).await?,
        };
        Ok(Lease { server: self, connection, sound: false })
    }

    /// The crate's own way to connect would need a TLS provider for the whole process.
    async fn connect(&self) -> RedisResult<Connection> {
        let socket = TcpStream::connect((&*self.host, self.port)).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.sign_in(socket).await };
        // The files are read each time, so that a renewed certificate needs no restart.
        let config = tls::client_config(tls, true).map_err(io::Error::other)?;
        let name = ServerName::try_from(self.host.clone())?;
        self.sign_in(TlsConnector::from(Arc::new(config)).connect(name, socket).await?).await
    }

    async fn sign_in(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> RedisResult<Connection> {
        // Callers set the deadline for a reply. The crate's own is only 500 ms.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (mut commands, drive) =
            MultiplexedConnection::new_with_config(&self.login, socket, config).await?;
        let mut driver = JoinSet::new();
        let task = driver.spawn(drive);
        // A server that wants a password says so to a short command, but hangs up on a long one.
        match redis::cmd("PING").exec_async(&mut commands).await {
            Err(error) if error.code() != Some("NOPERM") => Err(error),
            _ => Ok(Connection { commands, _driver: Arc::new(driver), task }),
        }
    }

    /// An error in Redis's own words, with the server's address.
    pub(super) fn explain(&self, error: &RedisError) -> String {
        let cause = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        // Redis quotes the arguments of a command that it does not know, and so a password.
        let cause = cause.split(", with args").next().unwrap_or_default();
        let advice = match error.code() {
            Some("MOVED" | "ASK" | "CLUSTERDOWN") => "; Redis Cluster is not supported",
            _ => "",
        };
        format!("Redis at {self:?}: {cause}{advice}")
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Gives `work` a deadline.
pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    timeout(limit, work).await.map_err(|_| io::Error::other(format!("no reply in {limit:?}")))?
}

/// A connection in use.
///
/// If its call fails or is cancelled, the idle connections go with it: they too
/// may be silent, or lead to a primary that has been demoted.
pub(super) struct Lease<'a> {
    server: &'a Server,
    connection: Connection,
    sound: bool,
}

impl Lease<'_> {
    pub(super) fn commands(&mut self) -> &mut MultiplexedConnection {
        &mut self.connection.commands
    }

    pub(super) fn release(mut self) {
        self.sound = true;
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut idle = lock(&self.server.idle);
        if self.sound { idle.push(self.connection.clone()) } else { idle.clear() }
    }
}
