//! What status says, and when it is healthy.

use counterfoil::outbox::Condition;

use super::*;
use crate::support::Running;

on_both_stores!(
    a_destination_shows_its_owner_and_causes,
    an_event_that_waits_over_a_minute_is_unhealthy_unless_that_is_wanted,
);

async fn a_destination_shows_its_owner_and_causes(site: Site) {
    assert!(is_healthy(&site).await);
    let relay = site.relay(quick(), answering(&["e0:0"], Outcome::reject("malformed")));
    let relay = Running::start(relay.retention(HOUR));
    let idle = status_when(&site, |status| status.state == Condition::Running).await;
    assert!(idle.owner.unwrap().contains(&format!(":{}:", std::process::id())));
    assert_eq!((idle.oldest_pending_seconds, idle.holds_pruning), (None, None));

    site.stage(events(2, 0..2)).await;
    status_when(&site, |status| status.position == 4).await;
    relay.stop().await;
    let status = site.outbox.status().await.unwrap();
    assert_eq!(
        (status.healthy, &*status.source, status.retention_seconds),
        (false, "tasks", 3600.0)
    );
    let out = &status.destinations[0];
    assert_eq!(
        (out.state, &out.owner, out.last_error.as_deref()),
        (Condition::Stopped, &None, Some("malformed"))
    );
    assert!(out.last_error_at.is_some() && out.problems[0].starts_with("1 failed; see"));
    assert_eq!(out.holds_pruning.as_deref(), Some("undelivered events are kept: 1 held, 1 failed"));
}

async fn an_event_that_waits_over_a_minute_is_unhealthy_unless_that_is_wanted(site: Site) {
    site.drain().await;
    site.stage(events(1, 0..3)).await;
    assert!(is_healthy(&site).await);
    site.sql("UPDATE counterfoil.events SET staged_us = staged_us - 90000000 WHERE id = 'e0:0'")
        .await;
    let status = site.status("out").await.unwrap();
    assert!(status.oldest_pending_seconds.unwrap() >= 90.0 && !is_healthy(&site).await);
    assert!(status.problems[0].contains("no relay serves it"), "{status:?}");
    assert_eq!((status.pending, status.estimated), (3, false));

    site.outbox.pause("out", alice()).await.unwrap();
    assert!(is_healthy(&site).await);
}
