//! Results as Markdown: a table for each scenario, and one of the targets.

pub(crate) mod chart;
mod targets;

use clap::ValueEnum;
use comfy_table::{Table, presets};

use crate::contender::Contender;
use crate::figures::{RATE, TAIL, grouped, rounded};
use crate::results::Results;
use crate::scenarios::Scenario;

pub(crate) fn markdown(results: &Results) -> String {
    let mut text = String::new();
    for &scenario in Scenario::value_variants() {
        text += &section(results, scenario).unwrap_or_default();
    }
    text += &targets::section(results);
    for machine in distinct(results.0.iter().map(|record| &record.machine)) {
        text += &format!("Measured on {machine}.\n");
    }
    text
}

fn section(results: &Results, scenario: Scenario) -> Option<String> {
    let title = title(results, scenario)?;
    let figures = results.of(scenario).flat_map(|record| &record.figures.0);
    let measures = distinct(figures.map(|(name, _)| name.as_str()));
    let contenders = contenders(results, scenario);
    let table = if contenders.is_empty() {
        let row = |&measure: &&str| {
            Some(vec![measure.to_owned(), results.spread(scenario, None, measure)?.to_string()])
        };
        table(["measure", "median (range)"], measures.iter().filter_map(row))
    } else {
        comparison(results, scenario, &contenders, &measures)
    };
    let mut text = format!("### {title}\n\n{table}\n\n");
    for record in results.of(scenario) {
        let who = record.contender.map_or("The scenario", Contender::label);
        text.extend(record.error.iter().map(|error| format!("{who} failed: {error}\n\n")));
    }
    Some(text)
}

/// A row for each contender. Rates and tails have their range, and a ratio to Counterfoil's.
fn comparison(
    results: &Results,
    scenario: Scenario,
    contenders: &[Contender],
    measures: &[&str],
) -> Table {
    let leads = |measure: &str| [RATE, TAIL].contains(&measure);
    let columns = measures.iter().flat_map(|&measure| {
        [Some(measure), leads(measure).then_some("Counterfoil ÷ this")].into_iter().flatten()
    });
    let row = |&who: &Contender| {
        let mut row = vec![who.label().to_owned()];
        for measure in measures {
            let spread = results.spread(scenario, Some(who), measure);
            if leads(measure) {
                let ratio = results.ratio(scenario, [Contender::Counterfoil, who], measure);
                let ratio = ratio.filter(|_| who != Contender::Counterfoil);
                row.extend([spread, ratio].map(|s| s.map(|s| s.to_string()).unwrap_or_default()));
            } else {
                row.push(spread.map(|spread| rounded(spread.median)).unwrap_or_default());
            }
        }
        row
    };
    table(["relay"].into_iter().chain(columns), contenders.iter().map(row))
}

fn title(results: &Results, scenario: Scenario) -> Option<String> {
    let events = results.of(scenario).next()?.events;
    Some(scenario.plan().title.replace("{}", &grouped(events)))
}

fn contenders(results: &Results, scenario: Scenario) -> Vec<Contender> {
    distinct(results.of(scenario).filter_map(|record| record.contender))
}

pub(crate) fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(Vec::from_iter(header)).add_rows(rows);
    table
}

/// Each item once, in the order of first appearance.
pub(crate) fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
