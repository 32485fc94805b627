//! The keys of `app.toml`, which are also those of the conf file's `[app.NAME]`.

use std::collections::BTreeMap;

use crate::apps::Code;
use crate::apps::builtin::Builtin;
use crate::apps::files;
use crate::apps::process::CommandConfig;
use crate::apps::process::isolation::IsolationConfig;
use crate::apps::proxy::UpstreamConfig;
use crate::config::{ByteSize, Result, Table, did_you_mean};
use crate::sessions;

/// One app's settings.
#[expect(missing_docs, reason = "it is public only for the fuzzer")]
pub struct AppConfig {
    pub builtin: Option<Builtin>,
    /// A file in `lib/`. Naming it keeps a copy that lacks it from passing for a static app.
    pub library: Option<String>,
    /// Set by `upstream` or `command`.
    pub upstream: Option<Code>,
    pub isolation: Option<IsolationConfig>,
    pub executor: String,
    pub max_body_size: Option<u64>,
    pub params: BTreeMap<String, String>,
    pub files: files::FilesConfig,
    pub sessions: sessions::AppSessionsConfig,
}

impl AppConfig {
    /// Reads all of an app's keys.
    pub fn read(table: &mut Table, executors: &[&str]) -> Result<Self> {
        let config = Self::read_keys(table, executors)?;
        if table.has("memory_limit") && !table.has("command") && config.isolation.is_none() {
            let fix = r#"add isolation = "process" beside it"#;
            return Err(table.error("memory_limit", "needs a process of its own", fix));
        }
        Ok(config)
    }

    /// Reads `[app.NAME]` alone. If it does not say that the app has a process of its own,
    /// `app.toml` may, so the keys that depend on that are accepted.
    pub(super) fn read_overrides(table: &mut Table, executors: &[&str]) -> Result<Self> {
        let config = Self::read_keys(table, executors)?;
        if config.upstream.is_none() && config.isolation.is_none() {
            CommandConfig::check_options(table)?;
        }
        Ok(config)
    }

    fn read_keys(table: &mut Table, executors: &[&str]) -> Result<Self> {
        let executor = table.get_or("executor", String::from("default"))?;
        if !executors.contains(&executor.as_str()) {
            let problem = format!("is `{executor}`, but there is no [executor.{executor}]");
            return Err(table.error("executor", problem, did_you_mean(&executor, executors)));
        }
        let builtin = table.choice("builtin", &Builtin::ALL.map(|app| (app.name(), app)))?;
        let command = CommandConfig::read(table)?.map(Code::Command);
        let upstream = command.or(UpstreamConfig::read(table)?.map(Code::Upstream));
        if builtin.is_some() && upstream.is_some() {
            return Err(table.error(
                "builtin",
                "is set beside `upstream` or `command`",
                "keep one",
            ));
        }
        Ok(Self {
            builtin,
            upstream,
            isolation: IsolationConfig::read(table)?,
            library: table.get("library")?,
            executor,
            max_body_size: table.get("max_body_size")?.map(|ByteSize(bytes)| bytes),
            params: table.pairs("params")?.into_iter().collect(),
            files: table.section("files", files::FilesConfig::read)?,
            sessions: table.section("sessions", sessions::AppSessionsConfig::read)?,
        })
    }

    /// Whether these settings say what to run, so that the app needs no folder.
    pub fn stands_alone(&self) -> bool {
        self.builtin.is_some() || self.upstream.is_some()
    }
}
