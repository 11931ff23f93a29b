//! A durable pull consumer, for the life of one connection.
//!
//! Each message is acknowledged by itself, because acknowledging "all up to here" would
//! include what another reader still holds.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use async_nats::{Message, Subject};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::{Connection, Failure, Heard, Inbox, Request, api_answer, denial};
use super::settings::{self, Limits};
use super::{BINDING, stream};
use crate::transport::{Received, Unreadable};

/// A batch ends with the message that brings it to this many events.
const BATCH_SIZE: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;
const LONGEST_PULL: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_millis(20);

const CONSUMER_NOT_FOUND: u32 = 10014;
const NO_MESSAGE_FOUND: u32 = 10037;

/// The events of some messages, and the subjects that acknowledge those.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) events: Vec<Received>,
    pub(super) acks: Vec<Subject>,
}

/// Messages that are not read yet, each with the subject that acknowledges it.
type Pulled = VecDeque<(Message, Subject)>;

pub(super) struct Consumer {
    connection: Connection,
    pattern: String,
    stream: String,
    /// `STREAM.CONSUMER`, as the API's subjects have it.
    path: String,
    inbox: Inbox,
    /// What an unfinished pull has brought. It is kept here so that cancelling loses nothing.
    pulling: Option<Pull>,
    /// What the last batch had no room for.
    held: Pulled,
    /// How many messages would fill a batch, if they are like the last.
    max_messages: usize,
    limits: Limits,
    /// The next message has more bytes than a pull may ask for, so it is pulled alone.
    is_next_large: bool,
    replay: Option<Replay>,
    /// The number of the last delivery that a rewind covered, or that came here after it.
    delivered: u64,
}

#[derive(Default)]
struct Pull {
    batch: Pulled,
    bytes: usize,
}

/// Messages that were handed out before a rewind. They are read again from the stream
/// itself, because the server redelivers in no particular order.
struct Replay {
    sequences: RangeInclusive<u64>,
    /// The server ignores an acknowledgement whose delivery number is too low or too high.
    last_delivery: u64,
}

#[derive(Deserialize)]
struct Info {
    config: Value,
    delivered: Position,
    ack_floor: Position,
    num_ack_pending: u64,
    num_pending: u64,
}

#[derive(Deserialize)]
struct Position {
    consumer_seq: u64,
    stream_seq: u64,
}

impl Consumer {
    /// Finds or makes the stream and the consumer.
    pub(super) async fn attach(
        connection: Connection,
        pattern: &str,
        name: &str,
    ) -> Result<Consumer, Failure> {
        let stream = only_stream(&connection, pattern).await?;
        stream::check_keeps_subjects(&connection, &stream, pattern).await?;
        let path = format!("{stream}.{name}");
        let info: Info = match connection.call(format!("CONSUMER.INFO.{path}"), &Value::Null).await
        {
            Err(failure) if failure.code() == Some(CONSUMER_NOT_FOUND) => {
                let request =
                    json!({ "stream_name": stream, "config": settings::ours(name, pattern) });
                connection.call(format!("CONSUMER.DURABLE.CREATE.{path}"), &request).await?
            }
            info => info?,
        };
        if let Some(setting) = settings::unfit(&info.config, pattern) {
            return Err(Failure::Refused(format!(
                "the consumer {name} of the stream {stream} needs {setting}; change or delete it, \
                 or give this input another name"
            )));
        }
        let (inbox, pattern) = (connection.inbox().await?, pattern.to_owned());
        let (pulling, replay, delivered) = (None, None, 0);
        let limits = Limits { messages: BATCH_SIZE, bytes: BATCH_BYTES, wait: LONGEST_PULL };
        Ok(Consumer {
            connection,
            pattern,
            stream,
            path,
            inbox,
            pulling,
            held: Pulled::new(),
            max_messages: BATCH_SIZE,
            limits: limits.within(&info.config),
            is_next_large: false,
            replay,
            delivered,
        })
    }

    /// Fails if the subject's messages no longer all go to this consumer's stream.
    pub(super) async fn check_stream(&self) -> Result<(), Failure> {
        if only_stream(&self.connection, &self.pattern).await? == self.stream {
            return Ok(());
        }
        Err(Failure::Refused(format!("{} has moved to another stream", self.pattern)))
    }

    /// A reader that should be `alone` goes back for whatever another has taken: a replaced
    /// reader may wake and pull once more.
    pub(super) async fn next(&mut self, alone: bool) -> Result<Batch, Failure> {
        if self.replay.is_none() && self.held.is_empty() {
            let pulled = self.pull().await?;
            let mut numbered = pulled.iter().zip(self.delivered + 1..);
            if !alone || numbered.all(|((_, ack), number)| delivery_number(ack) == Some(number)) {
                self.delivered += pulled.len() as u64;
                self.held = pulled;
            } else {
                self.rewind().await?;
            }
        }
        if self.replay.is_some() {
            return self.read_again().await;
        }
        let mut batch = Batch::default();
        while batch.events.len() < BATCH_SIZE
            && let Some((message, ack)) = self.held.pop_front()
        {
            batch.events.extend(decode(message));
            batch.acks.push(ack);
        }
        if !batch.events.is_empty() {
            self.max_messages =
                (BATCH_SIZE * batch.acks.len()).div_ceil(batch.events.len()).min(BATCH_SIZE);
        }
        Ok(batch)
    }

    async fn pull(&mut self) -> Result<Pulled, Failure> {
        let (max_messages, max_bytes) = match self.is_next_large {
            true => (1, None),
            false => (self.max_messages.min(self.limits.messages), Some(self.limits.bytes)),
        };
        // With both `no_wait` and `expires`, a pull waits for its first message and for no other.
        let limits = json!({
            "batch": max_messages,
            "max_bytes": max_bytes.unwrap_or(0),
            "no_wait": true,
            "expires": self.limits.wait.as_nanos() as u64,
        });
        let request = Request::api(format_args!("CONSUMER.MSG.NEXT.{}", self.path), &limits);
        let subject = request.subject.clone();
        if self.pulling.is_none() {
            self.connection.ask(&mut self.inbox, request).await?;
        }
        let (pull, mut pause) = (self.pulling.get_or_insert_default(), Duration::ZERO);
        let (large_bytes, mut is_next_large) =
            (if self.is_next_large { self.connection.max_payload() } else { 0 }, false);
        while pull.batch.len() < max_messages && max_bytes.is_none_or(|most| pull.bytes < most) {
            let mut message = match self.connection.hear(&mut self.inbox, large_bytes).await? {
                Heard::Message(message) => message,
                Heard::Denial(text) => match denial(&text, &subject) {
                    Some(failure) => return Err(failure),
                    None => continue,
                },
            };
            if let Some(ack) = message.reply.take() {
                pull.bytes += message.length;
                pull.batch.push_back((message, ack));
            } else if self.inbox.number(&message) == Some(self.inbox.requests() - 1) {
                let text = message.description.unwrap_or_default();
                match message.status.map(u16::from) {
                    // Other readers wait for all that there is, so asking again at once is no use.
                    Some(408) if text == "Requests Pending" => pause = TURN,
                    Some(404 | 408) => {}
                    Some(409) if text.contains("Exceeds MaxBytes") => {
                        is_next_large = pull.batch.is_empty();
                    }
                    Some(503) => return Err(Failure::NoResponders),
                    _ => return Err(Failure::Refused(format!("JetStream ended a pull: {text}"))),
                }
                break;
            }
        }
        self.is_next_large = is_next_large;
        let batch = self.pulling.take().unwrap_or_default().batch;
        if batch.is_empty() {
            tokio::time::sleep(pause).await;
        }
        Ok(batch)
    }

    /// The next part of a replay, in the stream's order.
    async fn read_again(&mut self) -> Result<Batch, Failure> {
        #[derive(Deserialize)]
        struct Answer {
            message: Stored,
        }
        let Some(Replay { sequences, last_delivery }) = &self.replay else {
            return Ok(Batch::default());
        };
        let ((mut next, last), last_delivery) = (sequences.clone().into_inner(), *last_delivery);
        let window = (4 * BATCH_BYTES / self.connection.max_payload().max(1)).clamp(1, 64);
        let (mut batch, mut bytes, started) = (Batch::default(), 0, Instant::now());
        while next <= last
            && batch.events.len() < BATCH_SIZE
            && bytes < BATCH_BYTES
            && started.elapsed() < LONGEST_PULL
        {
            // Each answer is the first match from its number on, so neighbours may get the same.
            let requests = (next..=last).take(window).map(|seq| {
                let from = json!({ "seq": seq, "next_by_subj": self.pattern });
                Request::api(format_args!("STREAM.MSG.GET.{}", self.stream), &from)
            });
            let requests: Vec<_> = requests.collect();
            for answer in self.connection.exchange(requests.into_iter(), api_answer).await {
                match answer {
                    Ok(Answer { message }) if message.seq > last => next = last + 1,
                    Ok(Answer { message }) if message.seq >= next && bytes < BATCH_BYTES => {
                        next = message.seq + 1;
                        bytes += message.hdrs.len() + message.data.len();
                        let ack =
                            format!("$JS.ACK.{}.1.{}.{last_delivery}.0.0", self.path, message.seq);
                        batch
                            .events
                            .extend(message.decode().unwrap_or_else(|garbled| vec![Err(garbled)]));
                        batch.acks.push(ack.into());
                    }
                    Ok(_) => {}
                    Err(failure) if failure.code() == Some(NO_MESSAGE_FOUND) => next = last + 1,
                    Err(failure) => return Err(failure),
                }
                if bytes >= BATCH_BYTES || batch.events.len() >= BATCH_SIZE {
                    break;
                }
            }
        }
        self.replay = (next <= last).then_some(Replay { sequences: next..=last, last_delivery });
        Ok(batch)
    }

    /// The server takes acknowledgements in order, so only the last asks for an answer.
    pub(super) async fn acknowledge(&self, acks: &[Subject]) -> Result<(), Failure> {
        let Some((last, rest)) = acks.split_last() else { return Ok(()) };
        self.connection.tell(rest).await?;
        let request = std::iter::once(Request::new(last.clone(), ""));
        self.connection.exchange(request, |_| Some(Ok(()))).await.remove(0)
    }

    pub(super) async fn rewind(&mut self) -> Result<(), Failure> {
        // What a cancelled pull still brings must fall within the replay.
        if self.pulling.is_some() {
            self.pull().await?;
        }
        let Info { delivered, ack_floor, num_ack_pending, .. } = self.info().await?;
        self.held.clear();
        self.delivered = delivered.consumer_seq;
        self.replay = (num_ack_pending > 0).then_some(Replay {
            sequences: ack_floor.stream_seq + 1..=delivered.stream_seq,
            last_delivery: delivered.consumer_seq,
        });
        Ok(())
    }

    pub(super) async fn is_drained(&self) -> Result<bool, Failure> {
        let info = self.info().await?;
        let drained = info.num_pending == 0 && info.num_ack_pending == 0;
        // A second stream could hold messages that this consumer knows nothing of.
        if drained {
            self.check_stream().await?;
        }
        Ok(drained)
    }

    async fn info(&self) -> Result<Info, Failure> {
        self.connection.call(format!("CONSUMER.INFO.{}", self.path), &Value::Null).await
    }
}

async fn only_stream(connection: &Connection, pattern: &str) -> Result<String, Failure> {
    match &stream::ensure(connection, pattern).await?[..] {
        [stream] => Ok(stream.clone()),
        streams => Err(Failure::Refused(format!(
            "{pattern} spans the streams {}; add one input for each, with a narrower `subject`",
            streams.join(", ")
        ))),
    }
}

/// It is in the subject that acknowledges the delivery, which has a short and a long form.
fn delivery_number(ack: &str) -> Option<u64> {
    let place = if ack.split('.').count() == 9 { 6 } else { 8 };
    ack.split('.').nth(place)?.parse().ok()
}

fn decode(message: Message) -> Vec<Received> {
    let mut headers = Vec::with_capacity(16);
    for (name, values) in message.headers.iter().flat_map(|headers| headers.iter()) {
        headers.extend(values.iter().map(|value| (name.as_ref(), value.as_str())));
    }
    BINDING.unpack(&headers, message.payload)
}

/// A message as the API returns it, in base64.
#[derive(Deserialize)]
struct Stored {
    seq: u64,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Stored {
    fn decode(&self) -> Result<Vec<Received>, Unreadable> {
        let bytes = |text| {
            BASE64_STANDARD.decode(text).map_err(|error| Unreadable {
                reason: format!("JetStream returned message {} garbled: {error}", self.seq),
                ..Unreadable::default()
            })
        };
        let (block, body) = (bytes(&self.hdrs)?, bytes(&self.data)?.into());
        let text = String::from_utf8_lossy(&block);
        let lines = text.lines().skip(1).filter(|line| !line.is_empty());
        let fields = lines.map(|line| line.split_once(':').unwrap_or((line, "")));
        let headers: Vec<_> = fields.map(|(name, value)| (name, value.trim())).collect();
        if str::from_utf8(&block).is_ok() {
            return Ok(BINDING.unpack(&headers, body));
        }
        Err(Unreadable::new("its headers are not UTF-8".into(), &headers, body))
    }
}
