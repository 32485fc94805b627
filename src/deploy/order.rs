//! The order for a new version, and the steps from it to one that has started.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::app_settings::AppSettings;
use super::scan::{Recipe, Source};
use super::settings::UnpackLimits;
use super::version::Version;
use super::{AppFactory, AppName, WorkFolder, archive};
use crate::apps::process::isolation::Provisions;
use crate::config::Document;
use crate::exchange::compress;
use crate::sessions::Sessions;

/// Everything needed to start a version, on a thread of its own.
pub(super) struct Order {
    pub name: AppName,
    pub recipe: Recipe,
    pub embedded: Option<AppFactory>,
    /// Whether it replaces a version that has a library.
    pub replaces_native: bool,
    pub executors: Vec<String>,
    pub compression: compress::CompressionConfig,
    pub provisions: Provisions,
    pub upstream_apps: bool,
    pub limits: UnpackLimits,
    pub work: Arc<WorkFolder>,
    pub sessions: Arc<Sessions>,
}

/// Why a version did not start.
#[derive(Clone)]
pub(super) enum Refusal {
    /// It is source code. That is no fault: examples are shipped that way.
    Unbuilt(String),
    Failed(String),
}

impl<E: fmt::Display> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.to_string())
    }
}

impl Order {
    /// Starts the version, which may take as long as the app likes.
    pub fn fill(&self) -> Result<Version, Refusal> {
        let (root, scratch) = match &self.recipe.source {
            Some(Source { path, is_zip: true, .. }) => {
                let scratch = self.work.scratch()?;
                let root = archive::unpack(path, &scratch.path().join("app"), self.limits)?;
                (Some(root), Some(scratch))
            }
            source => (source.as_ref().map(|source| source.path.clone()), None),
        };
        let settings = self.read_settings(root.as_deref())?;
        let mut version = Version {
            kind: "static",
            settings,
            instance: None,
            files: None,
            proxy: None,
            command: None,
            child: None,
            drain: Default::default(),
            source: self.recipe.source.clone(),
            root,
            scratch,
        };
        version.open_files(&self.compression)?;
        version.start_code(self)?;
        Ok(version)
    }

    /// The app's own `app.toml`, with the conf's section laid over it.
    fn read_settings(&self, root: Option<&Path>) -> Result<AppSettings, Refusal> {
        let section = self.recipe.section.as_ref().map(|section| &section.document);
        let manifest = root.map(|root| root.join("app.toml")).filter(|manifest| manifest.exists());
        let shown_as = self.recipe.source.as_ref().map(|source| source.path.join("app.toml"));
        let mut document = match (manifest.zip(shown_as), section) {
            (Some((manifest, shown_as)), _) => Document::open_as(&manifest, &shown_as)?,
            (None, Some(section)) => section.clone(),
            (None, None) => Document::parse("app.toml", "", PathBuf::new())?,
        };
        if let Some(section) = section {
            document.overlay(section);
        }
        let executors: Vec<&str> = self.executors.iter().map(String::as_str).collect();
        Ok(document.read(|table| AppSettings::read(table, &executors))?)
    }
}
