//! The series and checks of one started app, with the rules for their names and their limits.
//!
//! A bad name is the programmer's mistake, and is an error. Labels' values may come from data, so
//! one that is too long is cut, and a series past the limit is left out: neither fails a request.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::callback::Callback;
use super::report::{Check, MAX_ROUTES, MetricKind, MetricsReport, Sample};
use super::series::{Counter, Gauge, Value};
use crate::api::logging;
use crate::api::{Error, Result};

const MAX_SERIES: usize = 500;
/// Each has a thread.
const MAX_CALLBACKS: usize = 32;
const MAX_LABELS: usize = 8;
const MAX_NAME_BYTES: usize = 100;
/// Of a label's value, the help or a route's pattern.
const MAX_TEXT_CHARS: usize = 200;
/// Those of the server's own metrics.
const RESERVED_PREFIXES: [&str; 2] = ["quaycat_", "process_"];

type Labels<'a> = &'a [(&'a str, &'a str)];
/// A name and its labels.
type Key = (String, BTreeMap<String, String>);

/// Dropping it stops its callbacks.
#[derive(Default)]
pub(in crate::api) struct Registry(Mutex<State>);

#[derive(Default)]
struct State {
    series: BTreeMap<Key, Series>,
    checks: BTreeMap<String, Callback>,
    /// Those of `series` and of `checks`.
    callbacks: Vec<Callback>,
    has_overflowed: bool,
    is_stopped: bool,
}

struct Series {
    kind: MetricKind,
    help: String,
    source: Source,
}

enum Source {
    Value(Value),
    Callback(Callback),
}

impl Registry {
    pub fn counter(&self, name: &str, help: &str, labels: Labels) -> Result<Counter> {
        self.value(MetricKind::Counter, name, help, labels).map(Counter)
    }

    pub fn gauge(&self, name: &str, help: &str, labels: Labels) -> Result<Gauge> {
        self.value(MetricKind::Gauge, name, help, labels).map(Gauge)
    }

    fn value(&self, kind: MetricKind, name: &str, help: &str, labels: Labels) -> Result<Value> {
        let (key, mut state) = (key(kind, name, labels)?, self.lock());
        match state.series.get(&key).map(|series| &series.source) {
            Some(Source::Value(value)) => return Ok(value.clone()),
            Some(Source::Callback(_)) => return Err(mistake(name, "is read from a function")),
            None => {}
        }
        let value = Value::default();
        if state.series.len() < MAX_SERIES {
            let source = Source::Value(value.clone());
            state.series.insert(key, Series { kind, help: cut(help), source });
        } else if !std::mem::replace(&mut state.has_overflowed, true) {
            drop(state);
            logging::warn(format_args!(
                "an app may have {MAX_SERIES} series, so new ones are left out, starting with one of `{name}`"
            ));
        }
        Ok(value)
    }

    pub fn gauge_fn(
        &self,
        name: &str,
        help: &str,
        labels: Labels,
        mut read: impl FnMut() -> f64 + Send + 'static,
    ) -> Result<()> {
        let kind = MetricKind::Gauge;
        let (key, mut state) = (key(kind, name, labels)?, self.lock());
        if state.series.contains_key(&key) {
            return Err(mistake(name, "is declared twice with the same labels"));
        } else if state.series.len() >= MAX_SERIES {
            return Err(mistake(name, &format!("is past the limit of {MAX_SERIES} series")));
        }
        let source = Source::Callback(state.start("gauge", name, move || Ok(read()))?);
        state.series.insert(key, Series { kind, help: cut(help), source });
        Ok(())
    }

    pub fn check(
        &self,
        name: &str,
        mut check: impl FnMut() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        check_name(name)?;
        let mut state = self.lock();
        if state.checks.contains_key(name) {
            return Err(mistake(name, "is declared twice"));
        }
        let callback = state.start("readiness check", name, move || check().map(|()| 1.0))?;
        state.checks.insert(name.into(), callback);
        Ok(())
    }

    /// Blocks until each check has a result, so that a new version is not unready for want of one.
    pub fn await_checks(&self) {
        let checks = self.lock().checks.clone();
        checks.values().for_each(Callback::await_first);
    }

    pub fn stop(&self) {
        let mut state = self.lock();
        state.is_stopped = true;
        state.callbacks.iter().for_each(Callback::stop);
    }

    /// A gauge whose function has panicked or hangs is left out.
    pub fn report<'a>(&self, patterns: impl IntoIterator<Item = &'a str>) -> MetricsReport {
        let routes = patterns.into_iter().take(MAX_ROUTES).map(cut).collect();
        let state = self.lock();
        let metrics = state.series.iter().filter_map(|((name, labels), series)| {
            let value = match &series.source {
                Source::Value(value) => value.get(),
                Source::Callback(callback) => callback.result().ok().filter(|it| it.is_finite())?,
            };
            let (name, help, labels) = (name.clone(), series.help.clone(), labels.clone());
            Some(Sample { name, kind: series.kind, help, labels, value })
        });
        let checks = state.checks.iter();
        let checks = checks.map(|(name, it)| (name.clone(), Check { error: it.result().err() }));
        MetricsReport { metrics: metrics.collect(), checks: checks.collect(), routes }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.stop();
    }
}

impl State {
    fn start(
        &mut self,
        noun: &str,
        name: &str,
        call: impl FnMut() -> Result<f64> + Send + 'static,
    ) -> Result<Callback> {
        if self.is_stopped {
            return Err(mistake(name, "is declared after the app has stopped"));
        } else if self.callbacks.len() >= MAX_CALLBACKS {
            let why = format!("is past the limit of {MAX_CALLBACKS} checks and gauge functions");
            return Err(mistake(name, &why));
        }
        let callback = Callback::start(format!("the {noun} `{name}`"), call)?;
        self.callbacks.push(callback.clone());
        Ok(callback)
    }
}

/// The name says what kind a series is, so no two apps can disagree about that.
fn key(kind: MetricKind, name: &str, labels: Labels) -> Result<Key> {
    check_name(name)?;
    labels.iter().try_for_each(|(label, _)| check_name(label))?;
    let by_name: BTreeMap<_, _> = labels.iter().map(|&(it, text)| (it.into(), cut(text))).collect();
    let why = match (kind, name.ends_with("_total")) {
        (MetricKind::Counter, false) => "is a counter, and so must end in `_total`",
        (MetricKind::Gauge, true) => "is a gauge, and so must not end in `_total`",
        _ if RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => {
            "starts as the server's own metrics do"
        }
        _ if by_name.contains_key("app") => "has the label `app`, which the server adds",
        _ if by_name.len() < labels.len() => "has a label twice",
        _ if labels.len() > MAX_LABELS => &format!("has more than {MAX_LABELS} labels"),
        _ => return Ok((name.into(), by_name)),
    };
    Err(mistake(name, why))
}

fn check_name(name: &str) -> Result<()> {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_word && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    let why = format!("must be a letter and then letters, digits or `_`, {MAX_NAME_BYTES} at most");
    Err(mistake(name, &why))
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}

fn mistake(name: &str, why: &str) -> Error {
    Error::internal(format!("`{}` {why}", cut(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mistake_is_named() {
        let registry = Registry::default();
        registry.gauge_fn("read", "", &[], || 1.0).unwrap();
        let many = ["a", "b", "c", "d", "e", "f", "g", "h", "i"].map(|label| (label, ""));
        for (name, labels, why) in [
            ("", &[][..], "must be a letter"),
            ("pool-size", &[], "must be a letter"),
            (&"a".repeat(101), &[], "100 at most"),
            ("size", &[("__name__", "")], "`__name__` must be a letter"),
            ("size_total", &[], "must not end"),
            ("quaycat_ready", &[], "the server's own"),
            ("size", &[("app", "")], "the server adds"),
            ("size", &[("a", "1"), ("a", "2")], "twice"),
            ("size", &many, "more than 8"),
            ("read", &[], "from a function"),
        ] {
            let message = registry.gauge(name, "", labels).unwrap_err().to_string();
            assert!(message.contains(why), "{name}: {message}");
        }
        assert!(registry.counter("orders", "", &[]).is_err());
        assert!(registry.gauge_fn("read", "", &[], || 1.0).is_err());
    }

    #[test]
    fn series_and_functions_are_bounded() {
        let registry = Registry::default();
        let declare = |number| registry.check(&format!("c{number}"), || Ok(()));
        assert_eq!((0..40).filter(|number| declare(*number).is_ok()).count(), MAX_CALLBACKS);
        for number in (0..600).chain([0]) {
            let user = format!("{number:x<999}");
            registry.counter("seen_total", "", &[("user", &user)]).unwrap().increment();
        }
        let metrics = registry.report([]).metrics;
        assert_eq!((metrics.len(), metrics[0].value), (MAX_SERIES, 2.0));
        assert_eq!(metrics[0].labels["user"].len(), MAX_TEXT_CHARS);
    }

    #[test]
    fn values_stay_finite_and_counters_never_fall() {
        let registry = Registry::default();
        let counter = registry.counter("a_total", "", &[]).unwrap();
        let gauge = registry.gauge("b", "", &[]).unwrap();
        for amount in [2.0, -3.0, f64::NAN, f64::INFINITY] {
            counter.add(amount);
            gauge.add(amount);
        }
        let guard = gauge.track();
        assert_eq!((counter.get(), gauge.get()), (2.0, 0.0));
        drop(guard);
        assert_eq!(gauge.get(), -1.0);
    }
}
