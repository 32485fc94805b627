//! Starts one version of an app: unpacks it, reads its settings, and finds out what it is.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::scan::{Source, Sources};
use super::{AppConfig, AppName, DeployConfig, WorkFolder, archive, scan};
use crate::apps::{AppFactory, AppSpec, Code, Handlers, SharedConfig, StartContext, WebApp};
use crate::config::Document;
use crate::sessions::Sessions;

/// What stays the same while the server runs.
pub struct DeployContext {
    pub sessions: Arc<Sessions>,
    pub work: WorkFolder,
    pub embedded: BTreeMap<AppName, AppFactory>,
}

/// A version that has started.
pub(super) struct Version {
    pub code: Code,
    pub app: Arc<WebApp>,
    pub source: Option<Source>,
}

/// Why a version did not start.
#[derive(Clone)]
pub(super) enum StartError {
    /// It is source code. That is no fault: examples are shipped that way.
    Unbuilt(String),
    Failed(String),
}

impl StartError {
    pub fn reason(&self) -> &str {
        let (Self::Unbuilt(reason) | Self::Failed(reason)) = self;
        reason
    }
}

impl<E: Into<Box<dyn Error>>> From<E> for StartError {
    fn from(error: E) -> Self {
        Self::Failed(error.into().to_string())
    }
}

/// Everything needed to start a version, on a thread of its own.
pub(super) struct Starter {
    pub name: AppName,
    pub sources: Sources,
    /// Whether the version that is serving has a library.
    pub replaces_library: bool,
    pub config: Arc<DeployConfig>,
    pub shared: Arc<SharedConfig>,
    pub context: Arc<DeployContext>,
}

impl Starter {
    /// Takes as long as the app likes.
    pub fn start(self) -> Result<Version, StartError> {
        let (name, work) = (self.name.to_string(), &self.context.work);
        let (root, mut scratch) = match &self.sources.source {
            Some(Source { path, is_zip: true, .. }) => {
                let scratch = work.scratch()?;
                let root = archive::unpack(path, &scratch.unpacked(), self.config.unpack)?;
                (Some(root), Some(scratch))
            }
            source => (source.as_ref().map(|source| source.path.clone()), None),
        };
        let config = self.read_config(root.as_deref())?;
        let code = self.code(&config, root.as_deref())?;
        if let (Some(scratch), Code::Command(_)) = (&scratch, &code) {
            scratch.keep_changes(&name, work.kept_of(&self.name))?;
        }
        if scratch.is_none() && code.needs_scratch() {
            scratch = Some(work.scratch()?);
        }
        let temp_dir = scratch.as_ref().map_or_else(std::env::temp_dir, |it| it.path().join("tmp"));
        let sessions = self.context.sessions.store(&name, config.sessions);
        let spec = AppSpec {
            name,
            context_path: self.name.context_path(),
            params: config.params,
            root: root.map(Into::into),
            data_dir: work.data_of(&self.name).into(),
            temp_dir: temp_dir.into(),
            executor: config.executor,
            max_body_size: config.max_body_size,
        };
        let files = config.upstream.is_none().then_some(config.files);
        let context = StartContext::new(spec, files, sessions, &self.shared, scratch)?;
        let running = code.start(&context, &self.shared)?;
        let app = Arc::new(WebApp::new(context, running));
        Ok(Version { code, app, source: self.sources.source })
    }

    /// The app's own `app.toml`, with the conf's section laid over it.
    fn read_config(&self, root: Option<&Path>) -> Result<AppConfig, StartError> {
        let section = self.sources.section.as_ref().map(|section| &section.document);
        let manifest = root.map(|root| root.join("app.toml")).filter(|manifest| manifest.exists());
        let shown_as = self.sources.source.as_ref().map(|source| source.path.join("app.toml"));
        let mut document = match (manifest.zip(shown_as), section) {
            (Some((manifest, shown_as)), _) => Document::open_as(&manifest, &shown_as)?,
            (None, Some(section)) => section.clone(),
            (None, None) => Document::parse("app.toml", "", PathBuf::new())?,
        };
        if let Some(section) = section {
            document.overlay(section);
        }
        let executors: Vec<&str> = self.shared.child.executors.keys().map(String::as_str).collect();
        Ok(document.read(|table| AppConfig::read(table, &executors))?)
    }

    /// What the app is, by its settings and then by what its folder holds.
    fn code(&self, config: &AppConfig, root: Option<&Path>) -> Result<Code, StartError> {
        if let Some(upstream) = &config.upstream {
            if !self.config.upstream_apps {
                return Err("it is an upstream app, and deploy.upstream_apps is false".into());
            }
            return Ok(upstream.clone());
        }
        let handlers = match (config.builtin, self.context.embedded.get(&self.name)) {
            (Some(builtin), _) => Some(Handlers::Builtin(builtin)),
            (None, Some(factory)) => Some(Handlers::Embedded(factory.clone())),
            (None, None) => self.library(config, root)?.map(|path| Handlers::Native(path.into())),
        };
        match (handlers, config.isolation.clone()) {
            (None, None) => Ok(Code::Static),
            (Some(handlers), None) => Ok(Code::InProcess(handlers)),
            (None, Some(_)) => {
                Err("it has only static files, and so no code to isolate: remove `isolation`"
                    .into())
            }
            (Some(Handlers::Embedded(_)), Some(_)) => {
                Err("an app that is compiled into the server cannot be isolated: remove \
                     `isolation`, or build the app as a library"
                    .into())
            }
            (Some(handlers), Some(isolation)) => Ok(Code::Isolated(handlers, isolation)),
        }
    }

    /// The library to load. `None` for a static app.
    fn library(
        &self,
        config: &AppConfig,
        root: Option<&Path>,
    ) -> Result<Option<PathBuf>, StartError> {
        let root = root.ok_or("there is no folder or zip for it")?;
        let is_folder = self.sources.source.as_ref().is_some_and(|source| !source.is_zip);
        if is_folder && scan::is_unbuilt(root) {
            let advice = format!("it is source code; try `quaycat dev {}`", root.display());
            return Err(StartError::Unbuilt(advice));
        }
        match scan::library(root, config.library.as_deref())? {
            // Serving its files alone would drop the filters that guard them.
            None if is_folder && self.replaces_library => {
                Err("its library is gone; to make it a static app, remove the folder first".into())
            }
            None if !root.join("public").is_dir() => Err(scan::what_is_missing(root).into()),
            library => Ok(library),
        }
    }
}
