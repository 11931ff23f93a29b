//! Repeated measurements, printed as their median and range.

use std::time::Duration;

/// Measurements by name, in the order in which each name was first given.
#[derive(Default)]
pub(crate) struct Figures(Vec<(String, Vec<f64>)>);

impl Figures {
    pub(crate) fn add(&mut self, name: impl Into<String>, value: f64) {
        let name = name.into();
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => values.push(value),
            None => self.0.push((name, vec![value])),
        }
    }

    pub(crate) fn add_time(&mut self, name: &str, time: Duration) {
        self.add(format!("{name}, ms"), time.as_secs_f64() * 1000.0);
    }

    pub(crate) fn print(self) {
        let show =
            |value: f64| if value >= 100.0 { format!("{value:.0}") } else { format!("{value:.2}") };
        for (name, mut values) in self.0 {
            values.sort_by(f64::total_cmp);
            let (low, median, high) =
                (values[0], values[values.len() / 2], values[values.len() - 1]);
            println!(
                "{name:<64} {:>9}  ({} to {}, n={})",
                show(median),
                show(low),
                show(high),
                values.len()
            );
        }
    }
}
