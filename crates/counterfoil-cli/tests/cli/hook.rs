//! A webhook receiver whose answers a test decides.

use std::collections::HashMap;
use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// In place of a status: answer nothing until [`Hook::release`].
pub(crate) const HOLD: u16 = 0;

pub(crate) type Headers = HashMap<String, String>;

#[derive(Clone)]
pub(crate) struct Hook {
    pub(crate) url: String,
    state: watch::Sender<State>,
}

struct State {
    rule: fn(&str) -> u16,
    released: Option<u16>,
    requests: Vec<(Headers, u16)>,
}

impl Hook {
    /// `rule` gives the status for an event's id.
    pub(crate) async fn start(rule: fn(&str) -> u16) -> Hook {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hook = Hook {
            url: format!("http://{}/events", listener.local_addr().unwrap()),
            state: watch::Sender::new(State { rule, released: None, requests: Vec::new() }),
        };
        let server = hook.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(BufReader::new(socket)));
            }
        });
        hook
    }

    pub(crate) fn answer(&self, rule: fn(&str) -> u16) {
        self.state.send_modify(|state| state.rule = rule);
    }

    /// Answers the requests that were held.
    pub(crate) fn release(&self, status: u16) {
        self.state.send_modify(|state| state.released = Some(status));
    }

    /// The requests that got this status, in order.
    pub(crate) fn requests(&self, status: u16) -> Vec<Headers> {
        let state = self.state.borrow();
        let matching = state.requests.iter().filter(|(_, given)| *given == status);
        matching.map(|(headers, _)| headers.clone()).collect()
    }

    pub(crate) fn ids(&self, status: u16) -> Vec<String> {
        self.requests(status).iter().map(|headers| headers["ce-id"].clone()).collect()
    }

    async fn serve(self, mut socket: BufReader<TcpStream>) -> io::Result<()> {
        loop {
            let (mut headers, mut line) = (Headers::new(), String::new());
            while line != "\r\n" {
                line.clear();
                if socket.read_line(&mut line).await? == 0 {
                    return Ok(());
                }
                let field = line.trim_end().split_once(": ");
                headers.extend(field.map(|(name, value)| (name.to_lowercase(), value.to_owned())));
            }
            let length = headers.get("content-length").map_or(0, |text| text.parse().unwrap());
            socket.read_exact(&mut vec![0; length]).await?;
            let mut status = (self.state.borrow().rule)(&headers["ce-id"]);
            self.state.send_modify(|state| state.requests.push((headers, status)));
            if status == HOLD {
                let mut state = self.state.subscribe();
                let released = state.wait_for(|state| state.released.is_some()).await;
                status = released.unwrap().released.unwrap();
            }
            let answer = format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n");
            socket.write_all(answer.as_bytes()).await?;
        }
    }
}
