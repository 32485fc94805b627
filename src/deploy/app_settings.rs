//! The keys of `app.toml`, which are also those of the conf file's `[app.NAME]`.

use std::collections::BTreeMap;

use crate::builtin::{self, Builtin};
use crate::config::{ByteSize, Result, Table, did_you_mean};
use crate::{files, isolation, sessions, upstream};

/// One app's settings.
pub struct AppSettings {
    pub builtin: Option<Builtin>,
    /// A file in `lib/`. Needed only when there are several.
    pub library: Option<String>,
    pub upstream: Option<upstream::Settings>,
    pub isolation: Option<isolation::Settings>,
    pub executor: String,
    pub max_body_size: Option<u64>,
    pub params: BTreeMap<String, String>,
    pub files: files::Settings,
    pub sessions: sessions::AppSettings,
}

impl AppSettings {
    pub fn read(table: &mut Table, executors: &[&str]) -> Result<Self> {
        let executor = table.get_or("executor", String::from("default"))?;
        if !executors.contains(&executor.as_str()) {
            let problem = format!("is `{executor}`, but there is no [executor.{executor}]");
            return Err(table.mistake("executor", problem, did_you_mean(&executor, executors)));
        }
        let builtin = table.choice("builtin", &builtin::APPS.map(|app| (app.name, app)))?;
        let upstream = upstream::Settings::read(table)?;
        if builtin.is_some() && upstream.is_some() {
            return Err(table.mistake(
                "builtin",
                "is set beside `upstream` or `command`",
                "keep one",
            ));
        }
        Ok(Self {
            builtin,
            upstream,
            isolation: isolation::Settings::read(table)?,
            library: table.get("library")?,
            executor,
            max_body_size: table.get("max_body_size")?.map(|ByteSize(bytes)| bytes),
            params: table.pairs("params")?.into_iter().collect(),
            files: table.section("files", files::Settings::read)?,
            sessions: table.section("sessions", sessions::AppSettings::read)?,
        })
    }

    /// Whether these settings say what to run, so that the app needs no folder.
    pub fn stands_alone(&self) -> bool {
        self.builtin.is_some() || self.upstream.is_some()
    }
}
