//! One contender at work: its process, what that uses, and the timing of its backlog.

use std::process::Command;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use counterfoil_testkit::Process;
use tokio::time::sleep;

use crate::backlog::Ids;
use crate::contender::Contender;
use crate::figures::{Figures, MEMORY, RATE};
use crate::rig::{PATIENCE, Rig};
use crate::usage::{peak_memory, processor_time};

/// The broker notes when each message came, so looking seldom costs no precision.
const LOOK: Duration = Duration::from_millis(100);

pub(crate) struct Turn<'a> {
    pub(crate) contender: Contender,
    pub(crate) rig: &'a Rig,
    /// The backlog.
    pub(crate) ids: Ids,
    command: Option<Command>,
    process: Option<Process>,
    /// Where a process that outlasts its turns is kept, frozen.
    home: Option<&'a mut Option<Process>>,
}

/// The processor time of the relay, the database and the broker.
pub(crate) type Usage = [Duration; 3];

impl<'a> Turn<'a> {
    pub(crate) fn new(
        contender: Contender,
        rig: &'a Rig,
        ids: Ids,
        mut home: Option<&'a mut Option<Process>>,
    ) -> Result<Turn<'a>> {
        let process = home.as_mut().and_then(|home| home.take());
        Ok(Turn { contender, rig, ids, command: contender.command(rig, ids.count)?, process, home })
    }

    pub(crate) fn start(&mut self) -> Result<()> {
        match (&self.process, self.command.take()) {
            (Some(frozen), _) => frozen.thaw()?,
            (None, Some(command)) => self.process = Some(Process::spawn(command)?),
            (None, None) => self.process = Some(self.rig.run()?),
        }
        Ok(())
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        let relay =
            self.process.as_ref().map(|process| processor_time(process.id())).transpose()?;
        let (database, broker) = (self.rig.postgres.id(), self.rig.broker_id());
        Ok([relay.unwrap_or_default(), processor_time(database)?, processor_time(broker)?])
    }

    pub(crate) fn used_since(&self, before: Usage) -> Result<Usage> {
        let now = self.usage()?;
        Ok(std::array::from_fn(|index| now[index].saturating_sub(before[index])))
    }

    /// Fails, with the end of its log, if the contender has ended or has long made no progress.
    pub(crate) fn check_alive(&mut self, progressed: Instant) -> Result<()> {
        let process = self.process.as_mut().context("it has not started")?;
        let fault = if process.is_running() { "is stuck" } else { "has ended" };
        ensure!(process.is_running() && progressed.elapsed() < PATIENCE, {
            let log = process.log();
            format!(
                "it {fault}: {}",
                &log[log.floor_char_boundary(log.len().saturating_sub(600))..]
            )
        });
        Ok(())
    }

    /// Relays the whole backlog.
    pub(crate) async fn drain(&mut self) -> Result<Figures> {
        Ok(self.drain_for(Duration::MAX).await?.0)
    }

    /// Starts the contender, and times it until the broker has stored the backlog, or `limit` has passed.
    /// Returns also how many events arrived. If all did, their ids have been checked.
    pub(crate) async fn drain_for(&mut self, limit: Duration) -> Result<(Figures, usize)> {
        let (mut stream, packed) = (self.rig.stream().await?, self.contender == Contender::Packed);
        let (before, started) = (self.usage()?, UNIX_EPOCH.elapsed()?);
        self.start()?;
        let (mut seen, mut progressed) = (0, Instant::now());
        let (events, ended, used) = loop {
            sleep(LOOK).await;
            let (messages, last) = stream.state().await?;
            if messages >= self.ids.count || last.saturating_sub(started) > limit {
                break (messages.min(self.ids.count), last, self.used_since(before)?);
            }
            if messages > seen {
                (seen, progressed) = (messages, Instant::now());
            } else if packed && messages > 0 && progressed.elapsed() > 2 * LOOK {
                // The number of packs is not known beforehand.
                let used = self.used_since(before)?;
                if self.rig.status().await?["destinations"][0]["pending"] == 0 {
                    break (self.ids.count, stream.state().await?.1, used);
                }
            }
            self.check_alive(progressed)?;
        };
        let figures = self.figures(events, ended - started, used)?;
        if events == self.ids.count {
            self.check_ids(stream.ids(packed).await?)?;
        }
        Ok((figures, events))
    }

    pub(crate) fn check_ids(&self, arrived: Ids) -> Result<()> {
        ensure!(arrived == self.ids, "the backlog was {:?}, but {arrived:?} arrived", self.ids);
        Ok(())
    }

    /// The rate, the processor time and the memory of moving `events`.
    pub(crate) fn figures(&self, events: usize, time: Duration, used: Usage) -> Result<Figures> {
        let mut figures = Figures::default();
        figures.add(RATE, events as f64 / time.as_secs_f64());
        for (who, used) in ["relay", "database", "broker"].into_iter().zip(used) {
            figures.add(format!("{who}, µs an event"), used.as_secs_f64() * 1e6 / events as f64);
        }
        figures.add(MEMORY, peak_memory(self.process.as_ref().context("it has not started")?)?);
        Ok(figures)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(home) = &mut self.home {
            **home = self.process.take().filter(|process| process.freeze().is_ok());
        }
    }
}
