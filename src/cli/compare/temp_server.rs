//! The child process: the user's conf, changed so that it shares nothing with their real server.
//!
//! The changes are made here and not on a command line, which other users of the machine can read.

use std::path::PathBuf;
use std::{fs, thread};

use crate::cli::conf::ConfOptions;
use crate::cli::error::Result;
use crate::config::Document;

/// The file, in its folder, in which a server gives its two ports once it is up.
pub(super) const PORTS: &str = "ports";
const CONNECTOR: &str = "compare";

/// Filters that would turn away one client sending plain HTTP from loopback as fast as it can.
const REMOVED_FILTERS: [&str; 3] = ["https", "rate_limit", "address"];

#[derive(clap::Args)]
pub struct TempServerOptions {
    folder: PathBuf,
    #[command(flatten)]
    conf: ConfOptions,
}

/// How a temporary server differs from the real one, wherever its folder is.
pub(super) struct Changes {
    assignments: Vec<String>,
    /// Those changes that bear on the figures.
    pub notes: Vec<String>,
}

impl TempServerOptions {
    /// Serves until a signal ends the process.
    pub fn serve(&self) -> Result {
        let mut builder = self.conf.server();
        let document = builder.source.document()?;
        let assignments = &mut builder.source.assignments;
        assignments.extend(changes(&document).assignments);
        // In a conf, `$${` stands for `${`.
        let inside =
            |name| toml::Value::from(self.folder.join(name).to_string_lossy().replace("${", "$${"));
        assignments.push(format!("work={}", inside("work")));
        if document.part("access_log").is_some() {
            assignments.push(format!("access_log.file={}", inside("access.log")));
        }
        let server = builder.start()?;
        crate::telemetry::SERVER_LOG.flush();
        let port = |name| server.address(name).map(|address| address.port()).ok_or("no port");
        fs::write(self.folder.join(PORTS), format!("{} {}\n", port(CONNECTOR)?, port("admin")?))?;
        loop {
            thread::park();
        }
    }
}

pub(super) fn changes(conf: &Document) -> Changes {
    let mut notes = Vec::new();
    let mut assignments = Vec::new();
    // Sections are merged, but a single value replaces one whole.
    let mut replace = |key: &str, section: &str| {
        assignments.extend([format!("{key}=0"), format!("{key}={section}")]);
    };
    let listen = r#"listen = "127.0.0.1:0""#;
    // Trusted, so that -H can give the app the scheme and address that it expects.
    let trust = r#"trusted_proxies = ["127.0.0.1"]"#;
    replace("connector", &format!("{{ {CONNECTOR} = {{ {listen}, {trust} }} }}"));
    replace("admin", &format!("{{ {listen} }}"));
    replace("log", "{}");
    assignments.extend(["deploy.watch=false".into(), "deploy.upstream_apps=false".into()]);

    let store = conf.part("sessions").and_then(|sessions| sessions.word("store"));
    if store.is_some_and(|store| store != "memory" && store != "embedded") {
        assignments.push("sessions.store=embedded".into());
        notes.push("Sessions are kept in a scratch file, not in the shared store.".into());
    }

    let mut filters = conf.part("filter").map(|list| list.items()).unwrap_or_default();
    for kind in REMOVED_FILTERS {
        let is_of_kind = |filter: &mut Document| filter.word("type").as_deref() == Some(kind);
        if filters.extract_if(.., is_of_kind).count() > 0 {
            notes.push(format!("Filters of type `{kind}` are left out."));
        }
    }
    let kept = toml::Value::Array(filters.iter().map(Document::to_toml).collect());
    assignments.push(format!("filter={kept}"));
    Changes { assignments, notes }
}
