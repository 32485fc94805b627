//! The report as one HTML file, with no script and nothing to fetch.

use super::plot::{self, Quantity};
use super::report::{FIGURES, Report, Setting};
use crate::api::reply::escape_html;

const QUANTITIES: [Quantity; 3] = [
    Quantity {
        title: "Successful requests a second",
        hint: "Longer is better. Bars are medians, and dots are rounds.",
        figure: |run| Some(run.rate),
    },
    Quantity {
        title: "p99 latency in ms",
        hint: "Shorter is better, except that quick refusals shorten it too.",
        figure: |run| run.p99_ms,
    },
    Quantity {
        title: "Peak threads",
        hint: "The most that the executor had.",
        figure: |run| Some(run.peak_threads as f64),
    },
];

pub(super) fn render(report: &Report) -> String {
    let Setting { quaycat, wrk, machine, request, executor, notes, schedule } = &report.setting;
    let request = escape_html(request);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>Executors compared: {request}</title>\n<style>\n{}</style>\n\
         <h1>Executors compared</h1>\n<p><code>{request}</code> on executor <code>{}</code></p>\n\
         <section class=\"verdict\"><h2>{}</h2>{}</section>\n",
        include_str!("report.css"),
        escape_html(executor),
        escape_html(&report.verdict.headline),
        bullets(&report.verdict.reasons),
    );
    let levels = || schedule.connections.iter().enumerate();
    for quantity in &QUANTITIES {
        let Quantity { title, hint, .. } = quantity;
        page += &format!("<h2>{title}</h2><p class=\"hint\">{hint}</p><div class=\"plots\">\n");
        for (level, count) in levels() {
            let svg = plot::bars(report, quantity, level);
            page +=
                &format!("<figure><figcaption>Connections: {count}</figcaption>{svg}</figure>\n");
        }
        page += "</div>\n";
    }
    page += "<h2>All figures</h2><p class=\"hint\">Rejected is the executor's count, and Failed is \
             wrk's, which includes them. Both are totals. 100% CPU is one core.</p>\n";
    page.extend(levels().map(|(level, count)| table(report, level, *count)));
    let mut method = vec![
        schedule.to_string(),
        format!("Quaycat {quaycat} and {wrk} shared one machine, over plain HTTP/1.1: {machine}."),
    ];
    method.extend_from_slice(notes);
    page + &format!("<h2>Method</h2>{}\n</html>\n", bullets(&method))
}

fn table(report: &Report, level: usize, connections: u32) -> String {
    let headings = FIGURES.map(|(heading, ..)| format!("<th>{heading}</th>")).concat();
    let mut html = format!(
        "<h3>Connections: {connections}</h3><div class=\"scroll\"><table>\n\
         <tr><th>Setting</th>{headings}</tr>\n"
    );
    for outcome in &report.results {
        let cells = FIGURES.map(|(_, decimals, figure)| match figure(&outcome.levels[level]) {
            Some(figure) => format!("<td>{figure:.decimals$}</td>"),
            None => "<td></td>".into(),
        });
        html += &format!("<tr><td>{}</td>{}</tr>\n", escape_html(&outcome.title()), cells.concat());
    }
    html + "</table></div>\n"
}

fn bullets(lines: &[String]) -> String {
    let items: String =
        lines.iter().map(|line| format!("<li>{}</li>", escape_html(line))).collect();
    format!("<ul>{items}</ul>")
}
