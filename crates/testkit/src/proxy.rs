//! A TCP proxy on loopback that fails in the ways that networks do.

use std::future::{pending, poll_fn};
use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::port::{bind, free_port};
use crate::wait::{DEADLINE, POLL};

const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_IN_FLIGHT: usize = 256;

/// Passes connections on to a loopback port, until it is told to fail.
///
/// It runs on the runtime that started it. Dropping it closes every connection.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    listener: Listener,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    target: u16,
    silent: bool,
    drops_replies: bool,
    delay: Duration,
    /// Connections are numbered as they are accepted.
    accepted: u64,
    closed_up_to: u64,
    abandoned_up_to: u64,
}

/// Shared with the accepting task, so that a cut refuses from the moment that it returns.
#[derive(Clone, Debug, Default)]
struct Listener(Arc<Mutex<Option<(TcpListener, AbortHandle)>>>);

impl Listener {
    fn lock(&self) -> MutexGuard<'_, Option<(TcpListener, AbortHandle)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Proxy {
    /// Starts a proxy for the server on `target`.
    pub async fn start(target: u16) -> Result<Proxy> {
        let (state, _) = watch::channel(State { target, ..State::default() });
        let proxy = Proxy { port: free_port()?, listener: Listener::default(), state };
        proxy.heal().await?;
        Ok(proxy)
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `url`, which names the present target's port, with the proxy's port in its place.
    pub fn url(&self, url: &str) -> String {
        url.replacen(&format!(":{}", self.state.borrow().target), &format!(":{}", self.port), 1)
    }

    /// How many connections it has accepted so far.
    pub fn accepted(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// Closes every connection, and refuses new ones.
    pub fn cut(&self) {
        let listener = self.listener.lock().take();
        if let Some((_, accepting)) = listener {
            accepting.abort();
        }
        self.state.send_modify(|state| state.closed_up_to = state.accepted);
    }

    /// Keeps sockets open and accepts new ones, but passes nothing until it is healed.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.silent = true);
    }

    /// Silences the open connections for ever. New ones work.
    pub fn silence_existing(&self) {
        self.state.send_modify(|state| state.abandoned_up_to = state.accepted);
    }

    /// Passes what clients send, and loses what the server answers.
    ///
    /// A connection that has lost bytes is closed on healing, as TCP never leaves a hole.
    pub fn drop_replies(&self) {
        self.state.send_modify(|state| state.drops_replies = true);
    }

    /// Holds all bytes for this long, in each direction.
    pub fn delay(&self, delay: Duration) {
        self.state.send_modify(|state| state.delay = delay);
    }

    /// Sends new connections to another port. The open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.state.send_modify(|state| state.target = target);
    }

    /// Ends a cut, a silence, a delay and the dropping of replies.
    pub async fn heal(&self) -> Result<()> {
        self.state.send_modify(|state| {
            (state.silent, state.drops_replies, state.delay) = (false, false, Duration::ZERO);
        });
        let started = Instant::now();
        while let Err(error) = self.listen() {
            // A thread that is starting a program holds a copy of the old socket for a moment.
            if started.elapsed() > DEADLINE {
                return Err(error).with_context(|| format!("cannot listen on port {}", self.port));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn listen(&self) -> io::Result<()> {
        let mut listener = self.listener.lock();
        if listener.is_none() {
            let socket = bind(self.port)?.listen(1024)?;
            let accepting = tokio::spawn(accept(self.listener.clone(), self.state.clone()));
            *listener = Some((socket, accepting.abort_handle()));
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

async fn accept(listener: Listener, state: watch::Sender<State>) {
    let accept_one = |context: &mut task::Context<'_>| {
        let listener = listener.lock();
        let Some((socket, _)) = &*listener else { return Poll::Pending };
        // Numbered under the lock, so that no connection slips past a cut.
        socket.poll_accept(context).map_ok(|(client, _)| {
            state.send_modify(|state| state.accepted += 1);
            let State { accepted: number, target, .. } = *state.borrow();
            tokio::spawn(Connection { number, state: state.subscribe() }.run(client, target));
        })
    };
    loop {
        if poll_fn(accept_one).await.is_err() {
            sleep(POLL).await;
        }
    }
}

struct Connection {
    number: u64,
    state: watch::Receiver<State>,
}

impl Connection {
    async fn run(self, mut client: TcpStream, target: u16) {
        let pass = async {
            self.passing().await;
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let ((requests, to_client), (replies, to_server)) = (client.split(), server.split());
            tokio::try_join!(
                self.pass(requests, to_server, false),
                self.pass(replies, to_client, true)
            )
        };
        tokio::select! {
            biased;
            _ = self.until(|state| self.number <= state.closed_up_to) => {}
            _ = pass => {}
        }
    }

    /// Copies one direction. Reading runs ahead of writing, so that a delay costs no throughput.
    async fn pass(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        replies: bool,
    ) -> io::Result<()> {
        let (chunks, mut queue) = mpsc::channel(CHUNKS_IN_FLIGHT);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            // A reset ends the stream as a close does, and so it too waits out a silence.
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let delay = self.state.borrow().delay;
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                let _ = chunks.send((due, buffer[..length].to_vec())).await;
            }
            Ok(())
        };
        let write = async {
            while let Some((due, chunk)) = queue.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                if self.passing().await.drops_replies && replies {
                    let discard = async {
                        while queue.recv().await.is_some() {}
                        pending().await
                    };
                    tokio::select! {
                        () = discard => {}
                        _ = self.until(|state| self.passes(state) && !state.drops_replies) => {}
                    }
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
                to.write_all(&chunk).await?;
            }
            self.passing().await;
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    fn passes(&self, state: &State) -> bool {
        !state.silent && self.number > state.abandoned_up_to.max(state.closed_up_to)
    }

    async fn passing(&self) -> State {
        self.until(|state| self.passes(state)).await
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) -> State {
        let state = self.state.clone().wait_for(condition).await.map(|state| *state);
        match state {
            Ok(state) => state,
            Err(_) => pending().await,
        }
    }
}
