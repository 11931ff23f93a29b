//! The figures of one scrape, and their encoding.

use std::collections::BTreeMap;
use std::fmt;

use counterfoil::relay::Counts;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub(super) struct Sheet(BTreeMap<&'static str, Family>);

#[derive(Debug)]
pub(super) struct Family {
    help: &'static str,
    kind: MetricType,
    series: BTreeMap<Labels, Series>,
}

#[derive(Debug, Default)]
struct Series {
    /// For a histogram, its sum.
    value: f64,
    buckets: Vec<(f64, u64)>,
}

impl Sheet {
    pub(super) fn gauge(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Gauge)
    }

    /// Its name gets `_total` added.
    pub(super) fn counter(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Counter)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &'static str) -> &mut Family {
        self.family(name, help, MetricType::Histogram)
    }

    fn family(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> &mut Family {
        self.0.entry(name).or_insert(Family { help, kind, series: BTreeMap::new() })
    }

    pub(super) fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("counterfoil"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
        text
    }
}

/// Several figures may come with the same labels. Each method has its way to make one of them.
impl Family {
    pub(super) fn add(&mut self, labels: &[(&'static str, &str)], count: u64) {
        self.series(labels, 0.0).value += count as f64;
    }

    pub(super) fn oldest(&mut self, labels: &[(&'static str, &str)], seconds: Option<f64>) {
        let series = self.series(labels, 0.0);
        series.value = series.value.max(seconds.unwrap_or(0.0));
    }

    pub(super) fn all(&mut self, labels: &[(&'static str, &str)], holds: bool) {
        self.series(labels, 1.0).value *= f64::from(holds);
    }

    pub(super) fn any(&mut self, labels: &[(&'static str, &str)], holds: bool) {
        self.oldest(labels, Some(holds.into()));
    }

    pub(super) fn latency(&mut self, labels: &[(&'static str, &str)], counts: Counts) {
        *self.series(labels, 0.0) =
            Series { value: counts.latency_seconds, buckets: counts.latency };
    }

    fn series(&mut self, labels: &[(&'static str, &str)], value: f64) -> &mut Series {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.series.entry(labels).or_insert(Series { value, ..Series::default() })
    }
}

impl Collector for Sheet {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { help, kind, series }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, Series { value, buckets }) in series {
                let mut series = family.encode_family(labels)?;
                match kind {
                    MetricType::Counter => series.encode_counter::<NoLabelSet, _, f64>(value, None),
                    MetricType::Histogram => {
                        let count = buckets.iter().map(|(_, count)| count).sum();
                        series.encode_histogram::<NoLabelSet>(*value, count, buckets, None)
                    }
                    _ => series.encode_gauge(value),
                }?;
            }
        }
        Ok(())
    }
}
