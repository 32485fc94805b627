//! The figures of a comparison, as JSON, as text and as a page of HTML.

use std::fmt;

use serde::Serialize;

use super::candidate::{Candidate, Level, Sample};
use super::recommendation::Recommendation;
use super::schedule::Schedule;
use crate::api::reply::escape_html;
use crate::cli::loadtest::{Column, render_table};

const IN_THE_CONF: &str = "Set this in the conf:";

/// What was measured, where and how, and what came of it. Its fields are those of `report.json`.
#[derive(Serialize)]
pub(super) struct Report {
    pub quaycat: &'static str,
    pub wrk: String,
    pub machine: String,
    pub request: String,
    pub executor: String,
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub schedule: Schedule,
    pub verdict: Recommendation,
    pub results: Vec<Candidate>,
}

/// A column of the table: its heading, its decimals and its value.
type ColumnSpec = (&'static str, usize, fn(&Level) -> Option<f64>);

const COLUMNS: [ColumnSpec; 9] = [
    ("Requests/s", 0, |level| Some(level.summary.rate)),
    ("+/- %", 1, |level| level.spread_percent),
    ("p50 ms", 2, |level| level.summary.p50_ms),
    ("p99 ms", 2, |level| level.summary.p99_ms),
    ("Rejected", 0, |level| Some(level.summary.rejections as f64)),
    ("Failed", 0, |level| Some(level.summary.failures as f64)),
    ("Threads", 0, |level| Some(level.summary.peak_threads as f64)),
    ("CPU %", 0, |level| Some(level.summary.cpu_percent)),
    ("MiB", 1, |level| Some(level.summary.memory_mib)),
];

/// What a row of plots shows.
struct Quantity {
    title: &'static str,
    hint: &'static str,
    value: fn(&Sample) -> Option<f64>,
}

const QUANTITIES: [Quantity; 3] = [
    Quantity {
        title: "Successful requests a second",
        hint: "Longer is better. Bars are medians, and dots are rounds.",
        value: |run| Some(run.rate),
    },
    Quantity {
        title: "p99 latency in ms",
        hint: "Shorter is better, except that quick refusals shorten it too.",
        value: |run| run.p99_ms,
    },
    Quantity {
        title: "Peak threads",
        hint: "The most that the executor had.",
        value: |run| Some(run.peak_threads as f64),
    },
];

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, connections) in self.schedule.connections.iter().enumerate() {
            let levels = || self.results.iter().map(|candidate| &candidate.levels[index]);
            let mut table =
                vec![Column::text("Setting", self.results.iter().map(Candidate::title))];
            table.extend(COLUMNS.map(|(heading, decimals, value)| {
                Column::numbers(heading, decimals, levels().map(value))
            }));
            write!(out, "\nConnections: {connections}\n{}", render_table(table))?;
        }
        let Recommendation { headline, explanation, reasons, conf, .. } = &self.verdict;
        writeln!(out, "\n{headline}")?;
        explanation.iter().try_for_each(|sentence| writeln!(out, "{sentence}"))?;
        reasons.iter().try_for_each(|reason| writeln!(out, "- {reason}"))?;
        conf.iter().try_for_each(|lines| write!(out, "\n{IN_THE_CONF}\n\n{lines}"))
    }
}

impl Report {
    /// One file, with no script and nothing to fetch.
    pub fn to_html(&self) -> String {
        let Self { quaycat, wrk, machine, request, executor, notes, schedule, .. } = self;
        let request = escape_html(request);
        let mut page = format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>Executors compared: {request}</title>\n<style>\n{}</style>\n\
         <h1>Executors compared</h1>\n<p><code>{request}</code> on executor <code>{}</code></p>\n\
         <section class=\"verdict\">{}</section>\n",
            include_str!("report.css"),
            escape_html(executor),
            self.verdict_html(),
        );
        let levels = || schedule.connections.iter().enumerate();
        for quantity in &QUANTITIES {
            let Quantity { title, hint, .. } = quantity;
            page += &format!("<h2>{title}</h2><p class=\"hint\">{hint}</p><div class=\"plots\">\n");
            for (level, count) in levels() {
                let plot = self.bar_plot(quantity, level);
                page += &format!(
                    "<figure><figcaption>Connections: {count}</figcaption>{plot}</figure>\n"
                );
            }
            page += "</div>\n";
        }
        page += "<h2>All figures</h2><p class=\"hint\">Rejected is the executor's count, and Failed is \
             wrk's, which includes them. Both are totals. 100% CPU is one core.</p>\n";
        page.extend(levels().map(|(level, count)| self.table(level, *count)));
        let mut method = vec![
            schedule.to_string(),
            format!(
                "Quaycat {quaycat} and {wrk} shared one machine, over plain HTTP/1.1: {machine}."
            ),
        ];
        method.extend_from_slice(notes);
        page + &format!("<h2>Method</h2>{}\n</html>\n", bullets(&method))
    }

    fn verdict_html(&self) -> String {
        let Recommendation { headline, explanation, reasons, conf, .. } = &self.verdict;
        let mut html = format!("<h2>{}</h2>", escape_html(headline));
        html.extend(explanation.iter().map(|text| format!("<p>{}</p>", escape_html(text))));
        html += &bullets(reasons);
        html.extend(
            conf.iter().map(|it| format!("<p>{IN_THE_CONF}</p><pre>{}</pre>", escape_html(it))),
        );
        html
    }

    fn table(&self, level: usize, connections: u32) -> String {
        let headings = COLUMNS.map(|(heading, ..)| format!("<th>{heading}</th>")).concat();
        let mut html = format!(
            "<h3>Connections: {connections}</h3><div class=\"scroll\"><table>\n\
         <tr><th>Setting</th>{headings}</tr>\n"
        );
        for candidate in &self.results {
            let cells = COLUMNS.map(|(_, decimals, value)| match value(&candidate.levels[level]) {
                Some(value) => format!("<td>{value:.decimals$}</td>"),
                None => "<td></td>".into(),
            });
            html += &format!(
                "<tr><td>{}</td>{}</tr>\n",
                escape_html(&candidate.title()),
                cells.concat()
            );
        }
        html + "</table></div>\n"
    }

    /// The plot for one connection count: a bar for each setting's median, and a dot for each round.
    /// A quantity's plots share one scale. Labels are outside the SVG, whose text cannot wrap.
    fn bar_plot(&self, quantity: &Quantity, level: usize) -> String {
        let levels = self.results.iter().flat_map(|candidate| &candidate.levels);
        let largest = levels.flat_map(|level| &level.rounds).filter_map(quantity.value);
        let (step, steps) = scale(largest.fold(0.0, f64::max));
        let across = |value: f64| format!("{:.2}%", value * 100.0 / (step * f64::from(steps)));
        let ticks = || (0..=steps).map(|tick| (tick, step * f64::from(tick)));
        let grid = |(_, value)| format!(r#"<line x1="{0}" x2="{0}" y2="16"/>"#, across(value));
        let strip = r#"<svg width="100%" height="16" aria-hidden="true">"#;

        let mut html = String::new();
        for candidate in &self.results {
            let at = &candidate.levels[level];
            let value = (quantity.value)(&at.summary);
            let is_chosen = self.verdict.recommended.as_deref() == Some(candidate.label());
            let (class, remark) = match (at.summary.failures, is_chosen) {
                (1.., _) => ("failing", format!(", {} failed", short(at.summary.failures as f64))),
                (0, true) => ("chosen", String::new()),
                (0, false) => ("plain", String::new()),
            };
            html += &format!(
                r#"<p class="label">{}: <span><strong>{}</strong>{remark}</span></p>{strip}"#,
                escape_html(&candidate.title()),
                value.map_or("no replies".into(), short),
            );
            html.extend(ticks().map(grid));
            let width = across(value.unwrap_or_default());
            html += &format!(r#"<rect class="{class}" y="2" width="{width}" height="12" rx="2"/>"#);
            for value in at.rounds.iter().filter_map(quantity.value) {
                html += &format!(r#"<circle cx="{}" cy="8" r="2.5"/>"#, across(value));
            }
            html += "</svg>";
        }
        html += strip;
        for (tick, value) in ticks() {
            let anchor = match tick {
                0 => "start",
                _ if tick == steps => "end",
                _ => "middle",
            };
            let (x, text) = (across(value), short(value));
            html += &format!(r#"<text x="{x}" y="13" text-anchor="{anchor}">{text}</text>"#);
        }
        html + "</svg>"
    }
}

fn bullets(lines: &[String]) -> String {
    let items: String =
        lines.iter().map(|line| format!("<li>{}</li>", escape_html(line))).collect();
    format!("<ul>{items}</ul>")
}

/// A round step, and how many of them reach `largest`: at most five.
fn scale(largest: f64) -> (f64, u32) {
    let largest = if largest > 0.0 { largest } else { 1.0 };
    let unit = 10_f64.powf((largest / 5.0).log10().floor());
    let fits = |step: &f64| step * 5.0 >= largest;
    let step = [unit, 2.0 * unit, 5.0 * unit].into_iter().find(fits).unwrap_or(10.0 * unit);
    (step, (largest / step).ceil() as u32)
}

/// About three digits, as in `12.3k`.
fn short(value: f64) -> String {
    let (value, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let digits = match value {
        100.0.. => return format!("{value:.0}{suffix}"),
        10.0.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    };
    format!("{}{suffix}", digits.trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scales_are_round_and_reach_the_largest_figure() {
        assert_eq!([7.0, 200.0, 51_000.0].map(scale), [(2.0, 4), (50.0, 4), (20_000.0, 3)]);
        assert!(scale(0.0).1 > 0);
    }

    #[test]
    fn figures_are_short() {
        let figures = [0.0, 0.25, 10.0, 200.0, 12_345.0, 2e6].map(short);
        assert_eq!(figures, ["0", "0.25", "10", "200", "12.3k", "2M"]);
    }
}
