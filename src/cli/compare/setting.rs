//! What `--try` means: from its words to `--set` assignments, and from those to lines of the conf.

use serde::Serialize;

use super::route::Route;
use super::server::is_replaced;
use crate::cli::loadtest::Result;
use crate::executor::{Kinds, Options, Queue};
use crate::server::TOP_LEVEL_KEYS;

/// The keys without a section that are an async app's, and not its executor's.
const RUNTIME_KEYS: [&str; 2] = ["worker_threads", "max_in_flight"];

/// Changes to the conf. The keys that it leaves out stay as they are.
#[derive(Default, Serialize)]
pub(super) struct Setting {
    pub label: String,
    /// As `--set` takes them.
    pub set: Vec<String>,
    /// The kind of executor, if that is not the conf's.
    #[serde(skip)]
    pub new_kind: Option<String>,
    /// Whether it changes the route's executor or runtime.
    #[serde(skip)]
    pub changes_pool: bool,
    /// Whether it changes anything else.
    #[serde(skip)]
    pub changes_more: bool,
}

impl Setting {
    pub fn parse(written: &str, route: &Route) -> Result<Self> {
        let (mut setting, mut words) = (Self::default(), Vec::new());
        for part in split(written) {
            let (key, value) = part.split_once('=').unwrap_or(("kind", part));
            let (key, value) = (key.trim(), value.trim());
            if key.is_empty() || value.is_empty() {
                let example = "--try jetty or --try kind=jetty,max_threads=400";
                return Err(format!("cannot read --try {written:?}; write {example}").into());
            }
            words.push(if key == "kind" { value.into() } else { format!("{key}={value}") });
            let key = full_key(key, route).map_err(|why| format!("cannot try `{key}`: {why}"))?;
            let [in_executor, in_runtime] = [&route.executor, &route.runtime]
                .map(|pool| key.strip_prefix(&pool.as_ref()?.section)?.strip_prefix('.'));
            if in_executor == Some("kind") && !route.compared().setting.eq_ignore_ascii_case(value)
            {
                setting.new_kind = Some(value.into());
            }
            if in_executor.is_some() || in_runtime.is_some_and(|key| RUNTIME_KEYS.contains(&key)) {
                setting.changes_pool = true;
            } else {
                setting.changes_more = true;
            }
            setting.set.push(format!("{key}={value}"));
        }
        Ok(Self { label: words.join(" "), ..setting })
    }

    /// Least for the setting that is the smallest step from the conf. A kind with no queue refuses
    /// a burst that the measured load did not have, so that is the largest step.
    pub fn distance(&self) -> impl Ord + use<> {
        let kind = self.new_kind.as_ref().and_then(|kind| Kinds::default().get(kind));
        let defaults = kind.and_then(|kind| kind.settings(&Options::default()).ok());
        let has_no_queue = defaults.is_some_and(|it| it.queue == Queue::Bounded(0));
        (has_no_queue, self.new_kind.is_some(), self.set.len())
    }

    /// The same changes as they are written in the conf file.
    pub fn conf_lines(&self) -> String {
        let line = |(key, value): (&str, &str)| {
            format!("{key} = {}\n", value.parse().unwrap_or_else(|_| toml::Value::from(value)))
        };
        let dotted: String =
            self.set.iter().filter_map(|it| it.split_once('=')).map(line).collect();
        dotted.parse::<toml::Table>().map_or(dotted, |sections| sections.to_string())
    }
}

fn full_key(key: &str, route: &Route) -> std::result::Result<String, &'static str> {
    let section = if key.starts_with("params.") {
        &route.app_section
    } else if is_replaced(key) {
        return Err("a temporary server has its own value for that");
    } else if key.contains('.') || TOP_LEVEL_KEYS.contains(&key) {
        return Ok(key.into());
    } else if RUNTIME_KEYS.contains(&key) {
        &route
            .runtime
            .as_ref()
            .ok_or("only an async app has that key, and this is not one")?
            .section
    } else {
        let why = "this path of an async app uses no executor; \
                   write --try worker_threads=N, --try max_in_flight=N or --try params.KEY=VALUE";
        &route.executor.as_ref().ok_or(why)?.section
    };
    Ok(format!("{section}.{key}"))
}

/// Splits at the commas that are not inside a list, a table or quotes.
fn split(written: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote) = (0, None);
    written.split(move |c| {
        match (c, quote) {
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => quote = Some(c),
            ('[' | '{', None) => depth += 1,
            (']' | '}', None) => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_hold_commas() {
        let parts = Vec::from_iter(split(r#"jetty,a.b=[1,2],params.c="x,'y",d={e=1,f=2}"#));
        assert_eq!(parts, ["jetty", "a.b=[1,2]", r#"params.c="x,'y""#, "d={e=1,f=2}"]);
    }

    #[test]
    fn conf_lines_are_toml_in_sections() {
        let set = [r#"executor."a.b".kind=jetty"#, "app.shop.params.pool=20", "io_threads=2"];
        let setting = Setting { set: set.map(Into::into).into(), ..Setting::default() };
        let lines = "io_threads = 2\n\n[executor.\"a.b\"]\nkind = \"jetty\"\n\n\
                     [app.shop.params]\npool = 20\n";
        assert_eq!(setting.conf_lines(), lines);
    }
}
