//! The `outbox` commands that only read.

use anyhow::Result;
use counterfoil::Paging;
use counterfoil::outbox::{Action, Entry, Filter, Outbox, Report};

use crate::commands::print_page;
use crate::config::wrong;
use crate::output::{self, cell, printable, time};

pub(super) async fn list(
    outbox: &Outbox,
    filter: &Filter,
    paging: &Paging,
    data: bool,
    json: bool,
) -> Result<()> {
    let page = if data {
        outbox.list_with_data(filter, paging).await?
    } else {
        outbox.list(filter, paging).await?
    };
    print_page(&page, json, |entries| {
        let header = [
            "ID",
            "TOPIC",
            "POSITION",
            "TYPE",
            "ENTITY",
            "DESTINATION",
            "STATE",
            "ATTEMPTS",
            if data { "DATA" } else { "WHY" },
        ];
        output::table(header, entries.iter().map(row))
    })
}

fn row(entry: &Entry) -> [String; 9] {
    [
        entry.id.clone(),
        entry.topic.clone(),
        cell(entry.position),
        entry.r#type.clone(),
        cell(entry.entity.as_ref()),
        cell(entry.destination.as_ref()),
        entry.state.to_string(),
        entry.attempts.to_string(),
        entry.event.as_ref().map_or_else(|| output::short(&entry.why, 120), output::payload),
    ]
}

/// With `--json`, it prints one line for each event.
pub(super) async fn show(outbox: &Outbox, filter: &Filter, data: bool, json: bool) -> Result<()> {
    let mut ids = filter.ids.clone();
    let mut is_cut = false;
    if *filter == Filter::default() {
        return Err(wrong("name an event by its id, or give a filter such as --entity"));
    }
    if *filter != (Filter { ids: ids.clone(), ..Filter::default() }) {
        let page = outbox.list(filter, &Paging::default()).await?;
        (ids, is_cut) =
            (page.items.into_iter().map(|entry| entry.id).collect(), page.next.is_some());
        ids.dedup();
        anyhow::ensure!(!ids.is_empty(), "no event matches");
    }
    for (index, id) in ids.iter().enumerate() {
        let report = outbox.show(id, data).await?;
        if json {
            output::json(&report)?;
        } else {
            output::line(format_args!(
                "{}{}",
                if index > 0 { "\n" } else { "" },
                describe(&report)
            ))?;
        }
    }
    if is_cut {
        eprintln!("More events match; `counterfoil outbox list` pages through them.");
    }
    Ok(())
}

fn describe(Report { event, deliveries, skipped, .. }: &Report) -> String {
    let position = event
        .position
        .map_or("no position yet".to_owned(), |position| format!("position {position}"));
    let fields = [
        ("type", Some(event.r#type.clone())),
        ("entity", event.entity.clone()),
        ("actor", event.actor.clone()),
        ("tenant", event.tenant.clone()),
        ("topic", Some(format!("{}, {position}", event.topic))),
        ("occurred", Some(time(event.occurred_at))),
        ("data", event.data.as_deref().map(|data| String::from_utf8_lossy(data).into_owned())),
    ];
    let mut lines = vec![format!("Event {} from {}", event.id, event.source)];
    lines.extend(
        fields.into_iter().filter_map(|(name, value)| Some(format!("  {name:<10}{}", value?))),
    );
    for entry in deliveries {
        lines.push(format!(
            "{}: {}",
            entry.destination.as_deref().unwrap_or("no destination"),
            entry.state
        ));
        lines.push(format!("  {}", entry.why));
        lines.extend(
            (entry.attempts > 0)
                .then(|| format!("  {}", output::count(entry.attempts, "failed attempt"))),
        );
        lines.extend(
            entry.next_attempt_at.map(|at| format!("  next attempt at {}", time(Some(at)))),
        );
        lines.extend(entry.delivered_at.map(|at| format!("  at about {at:.0}")));
    }
    for skipped in skipped {
        lines.push(format!(
            "{}: left out",
            skipped.destination.as_deref().unwrap_or("no destination")
        ));
        lines.push(format!("  {}", skipped.why));
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

pub(super) fn actions(actions: &[Action]) -> Result<()> {
    let rows =
        actions.iter().map(|Action { at, operator, action, destination, details, .. }| {
            let (topic, count, reason) =
                (details["topic"].as_str(), details["count"].as_u64(), details["reason"].as_str());
            [
                time(*at),
                operator.clone(),
                action.clone(),
                cell(destination.as_ref()),
                cell(topic),
                cell(count),
                cell(reason),
            ]
        });
    output::table(["AT", "BY", "ACTION", "DESTINATION", "TOPIC", "EVENTS", "REASON"], rows)
}
