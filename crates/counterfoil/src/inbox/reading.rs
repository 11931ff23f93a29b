//! The loop that reads an input, for the trail and for consumers: receive, commit, acknowledge.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::store::Part;
use crate::transport::{Input, Received};
use crate::trouble::Trouble;
use crate::{Database, Result};

/// How long a stop waits for the work in hand.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// The pause between looks at the lease, and for retries that are due.
const POLL: Duration = Duration::from_millis(200);

/// Whether a reader may read.
pub(crate) enum Turn {
    Wait,
    /// It has just become the only reader.
    Begin,
    Continue,
}

/// Where the messages go.
pub(crate) trait Sink: Sync {
    /// It keeps entities in order, so it must be the only reader and leave no message out.
    const ORDERED: bool;

    fn database(&self) -> &Database;

    /// The consumer and the input that its rows in the inbox have.
    fn names(&self) -> (&str, &str);

    fn turn(&self, input: &mut impl Input) -> impl Future<Output = Result<Turn>> + Send;

    /// Commits all of a batch, in one form or another. It gives false if its turn is over.
    fn store(&self, batch: &[Received]) -> impl Future<Output = Result<bool>> + Send;

    /// Tries these rows of the inbox again. It gives false if it is not its turn.
    fn retry(&self, numbers: Vec<i64>) -> impl Future<Output = Result<bool>> + Send;
}

/// Reads and retries until `stop` completes or, if asked, nothing is left to do.
pub(crate) async fn run<S: Sink>(
    sink: &S,
    input: &mut impl Input,
    stop: impl Future<Output = ()>,
    until_idle: bool,
) -> Result<()> {
    let stopping = CancellationToken::new();
    let (name, part, key) = match sink.names() {
        (consumer, "") => (format!("the consumer {consumer}"), Part::Consumer, consumer),
        (_, input) => (format!("the input {input}"), Part::Input, input),
    };
    let trouble = |doing: &str| Trouble::new(sink.database(), format!("{doing} {name}"));
    let reader = Reader {
        sink,
        input,
        stopping: &stopping,
        until_idle,
        must_rewind: true,
        storing: trouble("store the events of"),
    };
    let mut work = pin!(async {
        let retrying = retry(sink, &stopping, trouble("retry the events of"));
        let reading = reader.read(trouble("read for").shown_as(part, key));
        // Boxed here and below: nested in place, a debug build's futures overflow a thread's stack.
        tokio::try_join!(Box::pin(reading), Box::pin(retrying)).map(drop)
    });
    tokio::select! {
        biased;
        () = stop => stopping.cancel(),
        ended = &mut work => return ended,
    }
    timeout(STOP_GRACE, work).await.unwrap_or(Ok(()))
}

/// The inbox's rows that are due now, or `ever`.
pub(super) async fn due(sink: &impl Sink, ever: bool) -> Result<Vec<i64>> {
    let (consumer, input) = sink.names();
    sink.database().session().await?.due_in_inbox(consumer, input, ever).await
}

async fn retry(sink: &impl Sink, stopping: &CancellationToken, mut trouble: Trouble) -> Result<()> {
    while !stopping.is_cancelled() {
        let round = async {
            let numbers = due(sink, false).await?;
            Ok(!numbers.is_empty() && sink.retry(numbers).await?)
        };
        let round = round.await;
        if trouble.absorb(round).await? != Some(true) {
            stopping.run_until_cancelled(sleep(POLL)).await;
        }
    }
    Ok(())
}

struct Reader<'a, S, I> {
    sink: &'a S,
    input: &'a mut I,
    stopping: &'a CancellationToken,
    until_idle: bool,
    must_rewind: bool,
    storing: Trouble,
}

impl<S: Sink, I: Input> Reader<'_, S, I> {
    async fn read(mut self, mut trouble: Trouble) -> Result<()> {
        while !self.stopping.is_cancelled() {
            let Some(step) = self.step().await else { break };
            self.must_rewind |= step.is_err();
            trouble.absorb(step).await?;
        }
        Ok(())
    }

    /// A step that a stop cuts short has no result, and so does not pass for the end of an outage.
    async fn step(&mut self) -> Option<Result<()>> {
        // A cancelled receive may go on at the broker, and take messages from under the next reader.
        let (stopping, receiving) = (self.stopping, Box::pin(self.receive()));
        let batch = match S::ORDERED {
            true => receiving.await,
            false => stopping.run_until_cancelled(receiving).await?,
        };
        Some(match batch {
            Ok(batch) if !batch.is_empty() => self.store(batch).await,
            other => other.map(drop),
        })
    }

    async fn store(&mut self, batch: Vec<Received>) -> Result<()> {
        loop {
            let stored = Box::pin(self.sink.store(&batch)).await;
            match self.storing.absorb(stored).await? {
                // If this fails the batch comes again, as duplicates.
                Some(true) => return self.input.acknowledge().await,
                Some(false) => return Ok(()),
                None => {}
            }
        }
    }

    async fn receive(&mut self) -> Result<Vec<Received>> {
        if self.until_idle
            && self.input.is_drained().await?
            && due(self.sink, true).await?.is_empty()
        {
            self.stopping.cancel();
            return Ok(Vec::new());
        }
        match self.sink.turn(self.input).await? {
            Turn::Wait => {
                sleep(POLL).await;
                return Ok(Vec::new());
            }
            Turn::Begin => self.must_rewind = true,
            Turn::Continue => {}
        }
        if S::ORDERED && self.must_rewind {
            self.input.rewind().await?;
            self.must_rewind = false;
        }
        self.input.receive().await
    }
}
