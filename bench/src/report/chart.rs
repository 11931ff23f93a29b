//! The comparison as an SVG bar chart. It has no background, and its colours suit light and dark pages.

use super::{contenders, title};
use crate::contender::Contender;
use crate::figures::{RATE, TAIL, rounded};
use crate::results::Results;
use crate::scenarios::Scenario;

const PANELS: [(Scenario, &str, &str); 4] = [
    (Scenario::Drain, RATE, "more"),
    (Scenario::Million, RATE, "more"),
    (Scenario::Redis, RATE, "more"),
    (Scenario::Latency, TAIL, "less"),
];

const INK: &str = "#727b85";
const OURS: &str = "#2f81f7";
const THEIRS: &str = "#9aa3ad";
const LABEL_WIDTH: f64 = 200.0;
const BAR_WIDTH: f64 = 440.0;
const ROW_HEIGHT: usize = 22;

pub(crate) fn svg(results: &Results) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for (scenario, measure, better) in PANELS {
        let Some(title) = title(results, scenario) else { continue };
        let figure = |who| Some((who, results.spread(scenario, Some(who), measure)?));
        let bars: Vec<_> = contenders(results, scenario).into_iter().filter_map(figure).collect();
        let scale = BAR_WIDTH / bars.iter().map(|(_, spread)| spread.high).fold(0.0, f64::max);
        y += ROW_HEIGHT;
        body += &format!(
            "<text y='{y}'><tspan font-weight='bold'>{title}</tspan>: {measure}; {better} is better</text>\n"
        );
        for (who, spread) in bars {
            y += ROW_HEIGHT;
            let [low, median, high] = [spread.low, spread.median, spread.high].map(|x| x * scale);
            let paint = match who {
                Contender::Ceiling => format!("fill='none' stroke='{THEIRS}'"),
                _ => format!("fill='{}'", if who.is_ours() { OURS } else { THEIRS }),
            };
            let (label, value) = (who.label(), rounded(spread.median));
            body += &format!(
                "<g transform='translate({LABEL_WIDTH} {y})'>\
                 <text x='-8' text-anchor='end'>{label}</text>\
                 <rect y='-12' width='{median:.1}' height='15' rx='2' {paint}/>\
                 <path d='M{low:.1} -8v7m0 -3.5H{high:.1}m0 -3.5v7' stroke='{INK}' fill='none'/>\
                 <text x='{high:.1}' dx='6'>{value}</text></g>\n"
            );
        }
        y += ROW_HEIGHT / 2;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' role='img' width='720' height='{y}' viewBox='0 0 720 {y}' \
         font-family='system-ui, sans-serif' font-size='13' fill='{INK}'>\n\
         <title>Counterfoil and its peers: medians, with the range of the runs</title>\n{body}</svg>\n"
    )
}
