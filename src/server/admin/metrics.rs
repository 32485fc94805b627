//! The status in Prometheus's text format.
//!
//! A label's value is a fixed word, or the name of an app, executor or connector. Nothing that a
//! client sends becomes one, so the number of series is bounded by the conf.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::status::{Status, is_serving};
use crate::apps::blocking::ExecutorStats;
use crate::executor::Histogram;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The end of a metric's name, its help, and how it is read.
type ExecutorMetric = (&'static str, &'static str, fn(&ExecutorStats) -> u64);

const EXECUTOR_METRICS: [ExecutorMetric; 15] = [
    ("threads", "Threads, idle or active.", |e| e.stats.threads as u64),
    ("idle_threads", "Threads with no request.", |e| e.stats.idle as u64),
    ("active_threads", "Threads with a request.", |e| e.stats.active as u64),
    ("largest_threads", "The most threads at once.", |e| e.stats.largest as u64),
    ("min_threads", "The setting in force.", |e| e.stats.min_threads as u64),
    ("max_threads", "The setting in force.", |e| e.stats.max_threads as u64),
    ("queued", "Requests waiting for a thread.", |e| e.stats.queued as u64),
    ("submitted", "Requests queued or running.", |e| e.stats.submitted_count as u64),
    ("held_back", "Queued requests beyond their share.", |e| e.stats.held_back as u64),
    ("completed_total", "Requests that ran.", |e| e.stats.completed),
    ("rejected_total", "Requests refused for want of room.", |e| e.stats.rejected),
    ("expired_total", "Requests refused after queue_timeout.", |e| e.stats.expired),
    ("cancelled_total", "Requests whose client left the queue.", |e| e.stats.cancelled),
    ("panicked_total", "Tasks that panicked.", |e| e.stats.panicked),
    ("failed_spawns_total", "Threads that would not start.", |e| e.stats.failed_spawns),
];

pub(super) fn render(status: &Status) -> String {
    let mut page = Page::default();
    server(&mut page, status);
    executors(&mut page, status);
    requests(&mut page, status);
    apps(&mut page, status);
    page.text
}

fn server(page: &mut Page, status: &Status) {
    page.family("quaycat_build_info", "The version.").add(&[("version", status.version)], 1);
    page.family("quaycat_uptime_seconds", "Time since the start.").add(&[], status.uptime_seconds);
    page.family("quaycat_ready", "1 from when the apps have started until a stop begins.")
        .add(&[], u8::from(!status.starting && !status.stopping));
    page.family("quaycat_connections", "Open connections.")
        .each("connector", status.connectors.iter().map(|(name, c)| (name, c.connections)));
    page.family("quaycat_max_connections", "The limit on open connections.")
        .each("connector", status.connectors.iter().map(|(name, c)| (name, c.max_connections)));
    let buffers = &status.buffer_memory;
    page.family("quaycat_buffer_memory_bytes", "Bytes held for clients.")
        .add(&[], buffers.used_bytes);
    page.family("quaycat_buffer_memory_limit_bytes", "The setting in force.")
        .add(&[], buffers.limit_bytes);
    page.family("quaycat_buffer_memory_cuts_total", "Connections cut to make room.")
        .add(&[], buffers.cuts);
    page.family("quaycat_buffer_memory_refusals_total", "Request bodies refused for want of room.")
        .add(&[], buffers.refusals);
    page.family("quaycat_log_lost_lines_total", "Lines lost to a full or slow disk.")
        .each("log", status.lost_log_lines.iter());
    page.family("quaycat_dropped_spans_total", "Spans that did not reach the collector.")
        .add(&[], status.dropped_spans);
    page.family("quaycat_unsaved_sessions", "Sessions whose changes the disk would not take.")
        .add(&[], status.unsaved_sessions);
    let Some(process) = &status.process else { return };
    let usage = &process.usage;
    page.family("process_cpu_seconds_total", "User and system time.").add(&[], usage.cpu_seconds);
    page.family("process_resident_memory_bytes", "Memory in use.").add(&[], usage.resident_bytes);
    page.family("process_threads", "Threads of every kind.").add(&[], usage.threads);
    page.family("process_open_fds", "Open descriptors.").add(&[], process.descriptors);
    if let Some(most) = process.max_descriptors {
        page.family("process_max_fds", "The limit on descriptors.").add(&[], most);
    }
}

fn executors(page: &mut Page, status: &Status) {
    let executors = || status.executors.iter();
    page.family("quaycat_executor_info", "The kind in force.");
    for (name, executor) in executors() {
        page.add(&[("executor", name), ("kind", &executor.stats.kind)], 1);
    }
    for (metric, help, read) in EXECUTOR_METRICS {
        page.family(&format!("quaycat_executor_{metric}"), help)
            .each("executor", executors().map(|(name, executor)| (name, read(executor))));
    }
    let age = |e: &ExecutorStats| e.running.iter().map(|r| r.age).max().unwrap_or_default();
    page.family("quaycat_executor_oldest_request_seconds", "Age of the longest-running request.")
        .each("executor", executors().map(|(name, e)| (name, age(e).as_secs_f64())));
    page.begin("quaycat_executor_queue_wait_seconds", "histogram", "Time waited for a thread.");
    for (name, executor) in executors() {
        page.histogram(("executor", name), &executor.stats.queue_wait.clone().into());
    }
}

fn requests(page: &mut Page, status: &Status) {
    let apps = || status.requests_by_app.iter();
    page.family("quaycat_requests_total", "Finished requests, by class of status.");
    for (app, stats) in apps() {
        for (class, count) in &stats.by_status {
            page.add(&[("app", app), ("status", class)], count);
        }
    }
    page.family("quaycat_requests_in_flight", "Requests begun and not finished.")
        .each("app", apps().map(|(app, stats)| (app, stats.in_flight)));
    page.family("quaycat_response_bytes_total", "Bytes of reply bodies.")
        .each("app", apps().map(|(app, stats)| (app, stats.bytes_sent)));
    page.begin("quaycat_request_duration_seconds", "histogram", "Time from head to last byte.");
    for (app, stats) in apps() {
        page.histogram(("app", app), &stats.latency_histogram());
    }
}

fn apps(page: &mut Page, status: &Status) {
    let apps = || status.apps.iter().map(|(name, app)| (name, &app.status));
    page.family("quaycat_app_up", "1 if the app is serving.")
        .each("app", apps().map(|(name, app)| (name, u8::from(is_serving(app)))));
    page.family("quaycat_app_deploy_failed", "1 if the app's latest version did not start.")
        .each("app", apps().map(|(name, app)| (name, u8::from(app.error.is_some()))));
    page.family("quaycat_app_deploys_total", "Versions that have started.")
        .each("app", apps().map(|(name, app)| (name, app.version)));
    page.family("quaycat_app_restarts_total", "Restarts of the app's own process.")
        .each("app", apps().filter_map(|(name, app)| Some((name, app.process()?.restarts))));
    // An app that was undeployed may still be draining.
    let mut draining: BTreeMap<_, u64> = apps().map(|(name, _)| (name.clone(), 0)).collect();
    for version in &status.draining {
        *draining.entry(version.name.to_string()).or_default() += 1;
    }
    page.family("quaycat_app_draining_versions", "Old versions that have not yet stopped.")
        .each("app", draining.iter());
    page.family("quaycat_sessions", "Sessions. Absent while the store does not answer.")
        .each("app", status.apps.iter().filter_map(|(name, app)| Some((name, app.sessions?))));
}

/// The text so far. Samples go to the family that was begun last.
#[derive(Default)]
struct Page {
    text: String,
    family: String,
}

impl Page {
    /// Begins a counter or a gauge, which Prometheus tells apart by name.
    fn family(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self
    }

    fn begin(&mut self, name: &str, kind: &str, help: &str) {
        self.text += &format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        self.family = name.into();
    }

    fn add(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.sample("", labels, &value);
    }

    fn each(&mut self, label: &str, values: impl Iterator<Item = (impl AsRef<str>, impl Display)>) {
        for (name, value) in values {
            self.add(&[(label, name.as_ref())], value);
        }
    }

    fn histogram(&mut self, of: (&str, &str), histogram: &Histogram) {
        let bounds = histogram.bounds_seconds.iter().map(f64::to_string);
        let mut so_far = 0;
        for (bound, count) in bounds.chain(["+Inf".into()]).zip(&histogram.counts) {
            so_far += count;
            self.sample("_bucket", &[of, ("le", &bound)], &so_far);
        }
        self.sample("_sum", &[of], &histogram.sum_seconds);
        self.sample("_count", &[of], &so_far);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: &dyn Display) {
        let escape =
            |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let pairs: Vec<String> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
        let labels = if pairs.is_empty() { "".into() } else { format!("{{{}}}", pairs.join(",")) };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.family);
    }
}
