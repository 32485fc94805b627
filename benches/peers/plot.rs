//! The ratios as an SVG: for each row, how many times faster than its best peer Quaycat is.
//!
//! The scale is logarithmic and bars start at 1, so a loss points left and is as long as its win.

use quaycat::reply::escape_html;

use crate::report::{Measurement, Report, RowReport};

const WIDTH: f64 = 860.0;
const LEFT: f64 = 250.0;
const RIGHT: f64 = 60.0;
const BAR: usize = 11;
const GAP: usize = 8;
const LEGEND_LINE: usize = 18;
const COLOURS: [&str; 6] = ["#12917a", "#3b6fc4", "#d9822b", "#8a5cc2", "#c2456b", "#6b7785"];

pub fn render(report: &Report) -> String {
    let rows: Vec<&RowReport> = report.rows.iter().filter(|row| bars(row).count() > 0).collect();
    let all = || rows.iter().flat_map(|row| bars(row));
    let mut servers: Vec<&str> = Vec::new();
    for (server, _) in all() {
        if !servers.contains(&server) {
            servers.push(server);
        }
    }
    let colour = |server: &str| {
        COLOURS[servers.iter().position(|known| *known == server).unwrap_or(0) % COLOURS.len()]
    };
    let least = all().map(|(_, times)| times.log2()).fold(-1.0, f64::min).floor();
    let most = all().map(|(_, times)| times.log2()).fold(2.0, f64::max).ceil();
    let x = |times: f64| LEFT + (times.log2() - least) / (most - least) * (WIDTH - LEFT - RIGHT);
    let top = 66 + servers.len().div_ceil(3) * LEGEND_LINE;
    let bottom = top + all().count() * BAR + rows.len() * GAP + GAP;

    let caveat = if report.debug_build { " (a debug build: the figures mean nothing)" } else { "" };
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" font-family="sans-serif" font-size="12" fill="#1b2530">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">Times better than the best JVM peer{caveat}</text>
<text x="12" y="{footer}" font-size="11" fill="#5a6876">{machine}</text>
"##,
        height = bottom + 30,
        footer = bottom + 20,
        machine = escape_html(&report.machine),
    );
    for (index, server) in servers.iter().enumerate() {
        let (left, y) = (12 + index % 3 * 240, 46 + index / 3 * LEGEND_LINE);
        let (fill, name) = (colour(server), escape_html(server));
        svg += &format!(
            r#"<text x="{left}" y="{y}"><tspan fill="{fill}">&#9632;</tspan> {name}</text>"#
        );
    }
    for times in (least as i32..=most as i32).map(|power| 2_f64.powi(power)) {
        let (at, y) = (x(times), top - 6);
        let stroke = if times == 1.0 { "#1b2530" } else { "#d5dbe1" };
        svg += &format!(
            r#"<path d="M{at:.1} {top}V{bottom}" stroke="{stroke}"/><text x="{at:.1}" y="{y}" text-anchor="middle">{times}x</text>"#
        );
    }
    let mut y = top;
    for row in &rows {
        y += GAP;
        let (end, middle) = (LEFT - 44.0, y + bars(row).count() * BAR / 2 + 4);
        let RowReport { name, judged_by, .. } = row;
        svg += &format!(
            "\n<text x=\"{end}\" y=\"{middle}\" text-anchor=\"end\">{name} <tspan fill=\"#5a6876\">{judged_by}</tspan></text>"
        );
        for (server, times) in bars(row) {
            let (from, to) = (x(times.min(1.0)), x(times.max(1.0)));
            let (label, anchor) =
                if times < 1.0 { (from - 4.0, "end") } else { (to + 4.0, "start") };
            svg += &format!(
                r#"<rect x="{from:.1}" y="{y}" width="{:.1}" height="{}" fill="{}"/><text x="{label:.1}" y="{}" font-size="10" text-anchor="{anchor}">{times:.2}</text>"#,
                to - from,
                BAR - 1,
                colour(server),
                y + BAR - 2,
            );
            y += BAR;
        }
    }
    svg + "\n</svg>\n"
}

fn bars(row: &RowReport) -> impl Iterator<Item = (&str, f64)> {
    let is_of_speed = |result: &Measurement| result.summary.kib_each.is_none();
    let quaycats =
        row.results.iter().filter(move |result| result.is_quaycat && is_of_speed(result));
    quaycats.filter_map(|Measurement { server, times_better, .. }| {
        Some((server.as_str(), (*times_better)?))
    })
}
