//! A chart of one measure, as the paths of an SVG that is 600 wide and 100 high.

use std::collections::BTreeMap;
use std::time::Duration;

use super::history::{KEPT, Sample};
use super::words::Seconds;

const COLUMNS: usize = 60;
const COLUMN_WIDTH: usize = 10;
/// The peak is drawn this high.
const PEAK_HEIGHT: f64 = 90.0;
/// Over a longer time without a sample, the line breaks off.
const GAP: Duration = Duration::from_secs(25);

pub(super) struct Chart {
    pub(super) title: &'static str,
    pub(super) unit: &'static str,
    pub(super) tone: &'static str,
    pub(super) now: String,
    pub(super) peak: String,
    /// How far back it reaches.
    pub(super) span: String,
    pub(super) line: String,
    pub(super) area: String,
    /// Each column's left edge, and what pointing at it tells.
    pub(super) readings: Vec<(usize, String)>,
}

/// What is charted.
pub(super) struct Measure {
    pub(super) title: &'static str,
    pub(super) unit: &'static str,
    pub(super) value: fn(&Sample) -> Option<f64>,
    pub(super) words: fn(f64) -> String,
}

impl Chart {
    /// Each column shows the highest value in its time.
    pub(super) fn new(measure: &Measure, tone: &'static str, samples: &[Sample]) -> Chart {
        let &Measure { title, unit, value, words } = measure;
        let ago =
            |sample: &Sample| samples.last().map_or(Duration::ZERO, |last| last.at - sample.at);
        let mut spans = [1, 2, 5, 15, 30].map(Duration::from_mins).into_iter();
        let span = spans.find(|span| samples.first().is_none_or(|first| ago(first) <= *span));
        let column_time = span.unwrap_or(KEPT) / COLUMNS as u32;

        let mut columns = BTreeMap::new();
        for (sample, value) in samples.iter().filter_map(|sample| Some((sample, value(sample)?))) {
            let back = (ago(sample).div_duration_f64(column_time) as usize).min(COLUMNS - 1);
            let highest = columns.entry(COLUMNS - 1 - back).or_insert(value);
            *highest = value.max(*highest);
        }
        let columns: Vec<_> = columns.into_iter().collect();
        let peak = columns.iter().map(|(_, value)| *value).fold(0.0, f64::max);

        let x = |column: usize| column * COLUMN_WIDTH + COLUMN_WIDTH / 2;
        let point = |&(column, value): &(usize, f64)| {
            format!("{} {:.1}", x(column), 100.0 - PEAK_HEIGHT * value / peak.max(1.0))
        };
        let (mut line, mut area) = (String::new(), String::new());
        for run in columns.chunk_by(|a, b| column_time * (b.0 - a.0 - 1) as u32 <= GAP) {
            let points = run.iter().map(point).collect::<Vec<_>>().join("L");
            // A step of no length makes a lone point show.
            line += &format!("M{points}h0");
            area += &format!("M{} 100L{points}V100Z", x(run[0].0));
        }
        let time = |columns: usize| (column_time * columns as u32).as_secs_f64().age();
        let reading = |&(column, value): &(usize, f64)| {
            (
                column * COLUMN_WIDTH,
                format!("{} {unit}, {} ago", words(value), time(COLUMNS - 1 - column)),
            )
        };
        Chart {
            now: samples.last().and_then(value).map_or_else(|| "–".to_owned(), words),
            peak: words(peak),
            span: time(COLUMNS),
            readings: columns.iter().map(reading).collect(),
            title,
            unit,
            tone,
            line,
            area,
        }
    }
}
