//! Accepting connections, with a bound on their number and on how long a client can stall one.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONNECTION;
use axum::middleware::map_response_with_state;
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};
use tokio_util::sync::CancellationToken;

/// Half the usual limit on open files. More wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 512;
/// An event's 8 KiB of fields can be this many headers, and this long once they are escaped.
const MAX_HEADERS: usize = 2048;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// For a request's headers. It also ends an idle connection.
const HEADER_DEADLINE: Duration = Duration::from_secs(10);
/// For a client to take any more of an answer.
const WRITE_DEADLINE: Duration = Duration::from_secs(60);
const STOP_GRACE: Duration = Duration::from_secs(5);

/// Serves until `stop`, and then gives the requests under way a moment to end.
pub(super) async fn serve(mut listener: TcpListener, routes: Router, stop: CancellationToken) {
    let mut connections = JoinSet::new();
    let is_full = Arc::new(AtomicBool::new(false));
    let routes = routes.layer(map_response_with_state(is_full.clone(), make_way));
    loop {
        is_full.store(connections.len() >= MAX_CONNECTIONS, Ordering::Relaxed);
        // This `accept` waits out errors, such as a lack of file descriptors.
        let accepted = axum::serve::Listener::accept(&mut listener);
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            (stream, _) = accepted, if connections.len() < MAX_CONNECTIONS => {
                connections.spawn(converse(stream, routes.clone(), stop.clone()));
            }
        }
    }
    drop(listener);
    _ = timeout(STOP_GRACE, async { while connections.join_next().await.is_some() {} }).await;
    connections.shutdown().await;
}

/// Clients that keep their connections in use would otherwise keep the others out for ever.
async fn make_way(State(is_full): State<Arc<AtomicBool>>, response: Response) -> Response {
    (is_full.load(Ordering::Relaxed).then_some([(CONNECTION, "close")]), response).into_response()
}

async fn converse(stream: TcpStream, routes: Router, stop: CancellationToken) {
    _ = stream.set_nodelay(true);
    let stream = TokioIo::new(Impatient { stream, stalled: None });
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_DEADLINE)
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(stream, TowerToHyperService::new(routes))
    );
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}

/// A stream whose writes fail when the client has stopped reading.
struct Impatient<S> {
    stream: S,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) =
            Pin::new(&mut self.stream).poll_write_vectored(context, slices)
        {
            self.stalled = None;
            return Poll::Ready(written);
        }
        ready!(
            self.stalled
                .get_or_insert_with(|| Box::pin(sleep(WRITE_DEADLINE)))
                .as_mut()
                .poll(context)
        );
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_write_fails_only_once_the_client_has_stalled_for_too_long() {
        let (stream, _client) = tokio::io::duplex(4);
        let mut stream = Impatient { stream, stalled: Some(Box::pin(sleep(Duration::ZERO))) };
        stream.write_all(b"fits").await.unwrap();
        assert!(timeout(Duration::from_millis(20), stream.write(b"more")).await.is_err());
        stream.stalled.as_mut().unwrap().as_mut().reset(tokio::time::Instant::now());
        assert_eq!(stream.write(b"more").await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
