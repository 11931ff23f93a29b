//! One pass over a topic, from the group's committed offsets on.
//!
//! It assigns itself every partition and never joins the group: the reader's lease already
//! picks one reader, and a rebalance would leave partitions with a standby or a dead member.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use rdkafka::consumer::{CommitMode, Consumer as _, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use tokio::time::{Instant, timeout_at};

use super::client::{Client, Health, REQUEST_TIMEOUT, cause};
use super::{record, topic};
use crate::Result;
use crate::transport::{Received, Unreadable};

const WAIT: Duration = Duration::from_secs(1);
const MAX_BATCH: usize = 1000;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// How often to look for new partitions, which also shows up a silent broker.
const LOOK_UP_EVERY: Duration = Duration::from_secs(5);
/// Kafka forgets an offset a week after its commit, by default, unless its group has members.
const RENEW_EVERY: Duration = Duration::from_secs(600);

type Consumer = StreamConsumer<Health>;
/// An offset for each partition.
type Offsets = BTreeMap<i32, i64>;

pub(super) struct Session {
    client: Client<Consumer>,
    config: ClientConfig,
    topic: String,
    assigned: i32,
    looked_up: Option<Instant>,
    renewed: Option<Instant>,
    /// Where to go on, and why, in partitions that have lost what the group was to read next.
    losses: Vec<(i32, i64, String)>,
    /// Where reading began in partitions with no committed offset. The first commit records
    /// that too, or records deleted from a quiet partition would go unnoticed.
    first_starts: Offsets,
    /// What acknowledging the last batch commits.
    last_batch: Offsets,
    /// Partitions with an earlier batch that was never acknowledged. A commit would cover it too.
    passed_over: BTreeSet<i32>,
    ended: bool,
}

/// The offsets that a partition holds, and the group's place among them.
struct Extent {
    partition: i32,
    first: i64,
    end: i64,
    committed: Option<i64>,
}

impl Session {
    pub(super) fn new(config: &ClientConfig, topic: &str) -> Result<Session> {
        Ok(Session {
            client: Client::new(config)?,
            config: config.clone(),
            topic: topic.to_owned(),
            assigned: 0,
            looked_up: None,
            renewed: None,
            losses: Vec::new(),
            first_starts: Offsets::new(),
            last_batch: Offsets::new(),
            passed_over: BTreeSet::new(),
            ended: false,
        })
    }

    /// Whether reading must begin again from the committed offsets.
    pub(super) fn has_ended(&self) -> bool {
        self.ended
    }

    pub(super) async fn receive(&mut self) -> Result<Vec<Received>> {
        self.passed_over.extend(mem::take(&mut self.last_batch).into_keys());
        if self.looked_up.is_none_or(|time| time.elapsed() > LOOK_UP_EVERY) {
            self.assign_new_partitions().await?;
        }
        if self.renewed.is_none_or(|time| time.elapsed() > RENEW_EVERY) {
            self.renew_offsets().await?;
        }
        let mut batch = Vec::new();
        for (partition, next, reason) in self.losses.drain(..) {
            self.last_batch.insert(partition, next);
            batch.push(Err(Unreadable { reason, ..Unreadable::default() }));
        }
        let (consumer, deadline, mut bytes) = (self.client.native(), Instant::now() + WAIT, 0);
        while batch.len() < MAX_BATCH && bytes < MAX_BATCH_BYTES {
            // Never wait with records in hand: a cancelled call would lose them.
            let next = match batch.is_empty() {
                true => timeout_at(deadline, consumer.recv()).await.ok(),
                false => consumer.recv().now_or_never(),
            };
            match next {
                None => break,
                Some(Ok(record)) => {
                    self.last_batch.insert(record.partition(), record.offset() + 1);
                    bytes += record.payload_len();
                    batch.extend(record::decode(&record));
                }
                Some(Err(error)) => match error.rdkafka_error_code() {
                    // One connection broke. The client turns to another broker, or says that all are down.
                    Some(Code::BrokerTransportFailure | Code::Resolve) => {}
                    // The next session finds out what was lost, or meets a lasting error again.
                    code if code == Some(Code::AutoOffsetReset) || !batch.is_empty() => {
                        self.ended = true;
                        break;
                    }
                    _ => {
                        let what = format_args!("read topic {}", self.topic);
                        return Err(self.client.health.explain(what, cause(&error)));
                    }
                },
            }
        }
        // A pack may be empty, and a reader does not acknowledge nothing.
        if batch.is_empty() && !self.last_batch.is_empty() {
            self.acknowledge().await?;
        }
        Ok(batch)
    }

    pub(super) async fn acknowledge(&mut self) -> Result<()> {
        let safe = self.last_batch.iter().filter(|(key, _)| !self.passed_over.contains(key));
        let mut offsets = self.first_starts.clone();
        offsets.extend(safe);
        self.commit(offsets).await?;
        self.first_starts.clear();
        self.last_batch.clear();
        self.ended |= !self.passed_over.is_empty();
        Ok(())
    }

    /// Commits the same offsets again, or a quiet partition would one day be read from its start.
    async fn renew_offsets(&mut self) -> Result<()> {
        let extents = self.extents(0..self.assigned).await?.into_iter();
        let offsets = extents.filter_map(|extent| Some((extent.partition, extent.committed?)));
        self.commit(offsets.collect()).await?;
        self.renewed = Some(Instant::now());
        Ok(())
    }

    async fn commit(&self, offsets: Offsets) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let topic = self.topic.clone();
        let offsets = offsets.into_iter().map(|(key, next)| (key, Offset::Offset(next)));
        let commit =
            move |consumer: &Consumer| consumer.commit(&list(&topic, offsets)?, CommitMode::Sync);
        self.client.call("commit the group's offsets", commit).await
    }

    pub(super) async fn is_drained(&mut self) -> Result<bool> {
        self.assign_new_partitions().await?;
        let extents = self.extents(0..self.assigned).await?;
        // Another producer's transaction ends with a marker that takes an offset and is never
        // handed out. The consumer's position passes it, while the committed offset does not.
        let all_acknowledged = self.last_batch.is_empty() && self.passed_over.is_empty();
        let positions = self.client.native().position().and_then(|list| offsets(&list));
        let positions =
            positions.ok().filter(|_| all_acknowledged && !self.ended).unwrap_or_default();
        Ok(self.losses.is_empty()
            && extents.iter().all(|extent| {
                extent.committed.unwrap_or(extent.first) == extent.end
                    || positions.get(&extent.partition) == Some(&extent.end)
            }))
    }

    pub(super) async fn assign_new_partitions(&mut self) -> Result<()> {
        let ensuring = topic::ensure(&self.client, look_up, &self.config, &self.topic);
        let partitions = self.heeding_errors(ensuring).await?;
        if partitions > self.assigned {
            let extents = self.extents(self.assigned..partitions).await?;
            let mut starts = Vec::new();
            for extent in extents {
                let loss = extent.loss(&self.topic);
                let start = extent.committed.filter(|_| loss.is_none()).unwrap_or(extent.first);
                self.losses.extend(loss.map(|reason| (extent.partition, start, reason)));
                if extent.committed.is_none() {
                    self.first_starts.insert(extent.partition, start);
                }
                starts.push((extent.partition, Offset::Offset(start)));
            }
            list(&self.topic, starts)
                .and_then(|starts| self.client.native().incremental_assign(&starts))
                .map_err(|error| self.client.health.explain("start reading", cause(&error)))?;
            self.assigned = partitions;
        }
        self.looked_up = Some(Instant::now());
        Ok(())
    }

    /// A consumer reports its connections' trouble only while it is polled. Polling is
    /// harmless until it has partitions.
    async fn heeding_errors<R>(&self, call: impl Future<Output = R>) -> R {
        let mut call = pin!(call);
        loop {
            tokio::select! {
                result = &mut call => return result,
                _ = self.client.native().recv(), if self.assigned == 0 => {}
            }
        }
    }

    async fn extents(&self, partitions: Range<i32>) -> Result<Vec<Extent>> {
        let topic = self.topic.clone();
        let read = move |consumer: &Consumer| {
            let all =
                |offset| list(&topic, partitions.clone().map(|partition| (partition, offset)));
            let edge = |edge| offsets(&consumer.offsets_for_times(all(edge)?, REQUEST_TIMEOUT)?);
            // In this order, a commit by another reader can never seem to lie past the end.
            let firsts = edge(Offset::Beginning)?;
            let committed = consumer.committed_offsets(all(Offset::Invalid)?, REQUEST_TIMEOUT)?;
            let (committed, ends) = (offsets(&committed)?, edge(Offset::End)?);
            let extent = |partition| {
                let (first, end) = (*firsts.get(&partition)?, *ends.get(&partition)?);
                Some(Extent {
                    partition,
                    first,
                    end,
                    committed: committed.get(&partition).copied(),
                })
            };
            let extents: Option<_> = partitions.clone().map(extent).collect();
            extents.ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))
        };
        self.client.call("read the group's offsets", read).await
    }
}

impl Extent {
    fn loss(&self, topic: &str) -> Option<String> {
        let Extent { partition, first, end, committed } = *self;
        let place = format!("partition {partition} of Kafka topic {topic}");
        match committed? {
            next if next < first => Some(format!(
                "offsets {next} to {} in {place} were deleted before they were read",
                first - 1
            )),
            next if next > end => Some(format!(
                "{place} has lost records: it was read up to offset {next} and now ends at {end}"
            )),
            _ => None,
        }
    }
}

fn look_up(consumer: &Consumer, topic: &str) -> KafkaResult<Metadata> {
    consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)
}

fn list(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

/// The partitions in `list` that have an offset.
fn offsets(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(element.partition(), offset);
        }
    }
    Ok(offsets)
}
