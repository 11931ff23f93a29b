//! How the Rust peers publish: Counterfoil's headers, pipelined through one inbox as Counterfoil does.
//! The obix peer compiles this file too.

use anyhow::{Context, Result, ensure};
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{Client, ConnectOptions, HeaderMap, HeaderName, Subject, Subscriber};
use futures_util::StreamExt;

pub(crate) const SUBJECT: &str = "bench.events";

/// An event as a peer has read it.
pub(crate) struct Outgoing<'a> {
    /// A UUID.
    pub(crate) id: &'a str,
    pub(crate) r#type: &'a str,
    pub(crate) entity: &'a str,
    pub(crate) time: &'a str,
    pub(crate) position: &'a str,
    pub(crate) data: &'a [u8],
}

impl Outgoing<'_> {
    pub(crate) fn headers(&self) -> [(&'static str, &str); 9] {
        [
            ("ce-specversion", "1.0"),
            ("ce-id", self.id),
            ("ce-source", "bench"),
            ("ce-type", self.r#type),
            ("ce-subject", self.entity),
            ("ce-time", self.time),
            ("ce-topic", "audit"),
            ("ce-position", self.position),
            ("ce-datacontenttype", "application/json"),
        ]
    }

    /// A `Nats-Msg-Id` as long as Counterfoil's.
    pub(crate) fn key(&self) -> &str {
        &self.id[12..]
    }
}

pub(crate) struct Publisher {
    client: Client,
    inbox: Subject,
    acknowledgements: Subscriber,
    unanswered: usize,
}

impl Publisher {
    pub(crate) async fn connect(url: &str) -> Result<Publisher> {
        let client = ConnectOptions::new().skip_subject_validation(true).connect(url).await?;
        let inbox = Subject::from(client.new_inbox());
        let acknowledgements = client.subscribe(inbox.clone()).await?;
        Ok(Publisher { client, inbox, acknowledgements, unanswered: 0 })
    }

    pub(crate) async fn send(&mut self, event: &Outgoing<'_>) -> Result<()> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, event.key());
        for (name, value) in event.headers() {
            headers.insert(HeaderName::from_static(name), value);
        }
        let (subject, body) = (Subject::from_static(SUBJECT), event.data.to_vec().into());
        self.unanswered += 1;
        let inbox = self.inbox.clone();
        Ok(self.client.publish_with_reply_and_headers(subject, inbox, headers, body).await?)
    }

    /// Waits until at most `unanswered` messages lack their acknowledgement.
    pub(crate) async fn settle(&mut self, unanswered: usize) -> Result<()> {
        while self.unanswered > unanswered {
            let answer = self.acknowledgements.next().await.context("NATS is gone")?;
            ensure!(is_stored(&answer.payload), "JetStream answered {answer:?}");
            self.unanswered -= 1;
        }
        Ok(())
    }
}

/// A refusal starts with its error.
pub(crate) fn is_stored(answer: &[u8]) -> bool {
    answer.starts_with(br#"{"stream""#)
}
