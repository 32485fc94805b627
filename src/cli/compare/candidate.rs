//! The settings to be compared.

use super::probe::Route;
use super::rig::Result;
use crate::cli::ConfOptions;
use crate::executor::Kinds;

/// Changes to one `[executor.NAME]`. The keys that it leaves out stay as the conf has them.
pub(super) struct Candidate {
    pub label: String,
    /// As `--set` takes them.
    pub assignments: Vec<String>,
    /// Whether this is what the conf has now.
    pub is_current: bool,
}

impl Candidate {
    /// The conf's own setting, then those to try or else every other kind. Each is valid.
    pub fn list(tries: &[String], route: &Route, conf: &ConfOptions) -> Result<Vec<Self>> {
        let kinds = Kinds::default();
        let mut settings: Vec<&str> = tries.iter().map(String::as_str).collect();
        if settings.is_empty() {
            settings = kinds.names();
        }
        let label = route.kind.clone();
        let mut list = vec![Self { label, assignments: Vec::new(), is_current: true }];
        for setting in settings {
            let candidate = Self::parse(setting, &route.section)?;
            if list.iter().any(|known| known.label.eq_ignore_ascii_case(&candidate.label)) {
                continue;
            }
            candidate
                .assignments
                .iter()
                .fold(conf.server(), |server, one| server.set(one))
                .check()?;
            list.push(candidate);
        }
        Ok(list)
    }

    fn parse(setting: &str, executor: &str) -> Result<Self> {
        let is_bare = executor.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let name = if is_bare { executor.into() } else { toml::Value::from(executor).to_string() };
        let (mut words, mut assignments) = (Vec::new(), Vec::new());
        for part in setting.split(',') {
            let (key, value) = part.split_once('=').unwrap_or(("kind", part));
            let (key, value) = (key.trim(), value.trim());
            if key.is_empty() || value.is_empty() {
                let example = "--try jetty or --try kind=jetty,max_threads=400";
                return Err(format!("cannot read --try {setting:?}; write {example}").into());
            }
            words.push(if key == "kind" { value.into() } else { format!("{key}={value}") });
            assignments.push(format!("executor.{name}.{key}={value}"));
        }
        Ok(Self { label: words.join(" "), assignments, is_current: false })
    }
}
