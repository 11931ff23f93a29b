//! A backlog, timed from the start of the process until its last event is stored.

use std::time::{Duration, Instant};

use anyhow::Result;
use sqlx::{Connection, PgConnection};

use crate::arena::{Arena, Work};
use crate::backlog::Ids;
use crate::contender::Contender;
use crate::figures::Figures;

/// Half a gigabyte: twice the memory that the relay may take.
pub(super) const LARGE_EVENTS: usize = 64;

pub(super) async fn run(arena: &mut Arena, who: Contender, work: Work) -> Result<Figures> {
    // Its rate is steady, and the whole backlog would take it minutes.
    let events = if who == Contender::RowByRow { work.events.div_ceil(40) } else { work.events };
    arena.turn(who, Work { events, ..work }).await?.drain().await
}

/// Events of the largest size that can be staged.
pub(super) async fn large(arena: &mut Arena, who: Contender, work: Work) -> Result<Figures> {
    run(arena, who, Work { events: work.events.min(LARGE_EVENTS), bytes: 8 << 20, ..work }).await
}

/// One process is the relay and the trail, and one server holds both their tables.
pub(super) async fn to_trail(arena: &mut Arena, who: Contender, work: Work) -> Result<Figures> {
    let mut turn = arena.turn(who, work).await?;
    let rig = turn.rig;
    rig.configure(&(who.settings().to_owned() + &rig.trail_input()))?;
    let mut connection = PgConnection::connect(&rig.url).await?;
    let (before, started) = (turn.usage()?, Instant::now());
    turn.start()?;
    let (mut stored, mut progressed) = (0, started);
    while stored < work.events as i64 {
        turn.check_alive(progressed)?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        let size = sqlx::query_scalar("SELECT coalesce(max(index) + 1, 0) FROM counterfoil.trail");
        let size: i64 = size.persistent(false).fetch_one(&mut connection).await?;
        if size > stored {
            (stored, progressed) = (size, Instant::now());
        }
    }
    let figures = turn.figures(work.events, started.elapsed(), turn.used_since(before)?)?;
    turn.check_ids(Ids::in_table(rig, "counterfoil.trail").await?)?;
    Ok(figures)
}
