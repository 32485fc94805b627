//! One started version of an app.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::app_settings::AppSettings;
use super::scan::{Recipe, Source};
use super::settings::UnpackLimits;
use super::{AppFactory, AppName, WorkFolder, archive, layout};
use crate::api::{Environment, Instance, PublicFiles};
use crate::config::Document;
use crate::exchange::Retirement;
use crate::files::PublicFolder;
use crate::isolation::{self, Child, Code, Provisions, Setup};
use crate::sessions::Sessions;
use crate::upstream::Backend;
use crate::{compress, loader};

/// Everything needed to start a version, on a thread of its own.
pub(super) struct Order {
    pub name: AppName,
    pub recipe: Recipe,
    pub embedded: Option<AppFactory>,
    /// Whether it replaces a version that has a library.
    pub replaces_native: bool,
    pub executors: Vec<String>,
    pub compression: compress::Settings,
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

/// Dropping a version runs its stop hooks, so only the deployer's threads do that.
pub(super) struct Version {
    pub kind: &'static str,
    pub settings: AppSettings,
    pub instance: Option<Arc<dyn Instance>>,
    pub files: Option<Arc<PublicFolder>>,
    pub backend: Option<Arc<Backend>>,
    pub child: Option<Child>,
    pub retirement: Arc<Retirement>,
    root: Option<PathBuf>,
    /// Last, so that it outlives the app's stop hooks.
    scratch: Option<TempDir>,
}

impl Version {
    pub fn start(order: &Order) -> Result<Self, Refusal> {
        let (root, scratch) = match &order.recipe.source {
            Some(Source { path, is_zip: true, .. }) => {
                let scratch = order.work.scratch()?;
                let root = archive::unpack(path, &scratch.path().join("app"), order.limits)?;
                (Some(root), Some(scratch))
            }
            source => (source.as_ref().map(|source| source.path.clone()), None),
        };
        let settings = read_settings(order, root.as_deref())?;
        let retirement = Arc::default();
        let mut version = Self {
            kind: "static",
            settings,
            instance: None,
            files: None,
            backend: None,
            child: None,
            retirement,
            root,
            scratch,
        };
        version.open_files(&order.compression)?;
        version.start_code(order)?;
        Ok(version)
    }

    /// Opens `public/`, again if the way that files are compressed has changed.
    pub fn open_files(&mut self, compression: &compress::Settings) -> Result<(), String> {
        let public = self.root.as_ref().map(|root| root.join("public"));
        if let Some(public) = public.filter(|public| public.is_dir()) {
            let files =
                PublicFolder::open(&public, self.settings.files.clone(), compression.clone());
            self.files =
                Some(Arc::new(files.map_err(|error| format!("cannot serve public/: {error}"))?));
        }
        Ok(())
    }

    /// Whether any request, or any thread at work for one, still uses it.
    pub fn is_in_use(&self) -> bool {
        let is_running =
            self.instance.as_ref().is_some_and(|instance| Arc::strong_count(instance) > 1);
        // In this order, as a request opens its call to the backend before it lets go of its mount.
        is_running
            || Arc::strong_count(&self.retirement) > 1
            || self.behind().is_some_and(|backend| backend.proxy().is_in_use())
            || self.child.as_ref().is_some_and(Child::is_busy)
    }

    /// The upstream or child that its requests go to.
    pub fn behind(&self) -> Option<&Arc<Backend>> {
        self.backend.as_ref().or(self.child.as_ref().map(Child::backend))
    }

    /// The name of the executor that its handlers run on, if it has any.
    pub fn executor(&self) -> Option<&str> {
        let own = self.instance.as_ref().map(|_| self.settings.executor.as_str());
        own.or(self.child.as_ref().map(Child::executor))
    }

    fn start_code(&mut self, order: &Order) -> Result<(), Refusal> {
        if let Some(upstream) = &self.settings.upstream {
            if !order.upstream_apps {
                return Err("it is an upstream app, and deploy.upstream_apps is false".into());
            }
            let backend = Backend::start(&order.name.to_string(), upstream)?;
            (self.kind, self.backend) = ("upstream", Some(Arc::new(backend)));
            return Ok(());
        }
        if let Some(isolation) = &self.settings.isolation {
            let (kind, code) = self.code_to_isolate(order)?;
            let scratch = match &mut self.scratch {
                Some(scratch) => scratch.path().to_owned(),
                none => none.insert(order.work.scratch()?).path().to_owned(),
            };
            (self.kind, self.child) = (kind, Some(self.isolate(order, isolation, code, &scratch)?));
            return Ok(());
        }
        let (kind, instance) = if let Some(app) = self.settings.builtin {
            (app.name, (app.make)().start(self.environment(order))?)
        } else if let Some(app) = &order.embedded {
            ("embedded", app().start(self.environment(order))?)
        } else if let Some(library) = self.library(order)? {
            if self.scratch.is_none() {
                self.scratch = Some(order.work.scratch()?);
            }
            ("native", loader::load(&library, self.environment(order))?)
        } else {
            return Ok(());
        };
        (self.kind, self.instance) = (kind, Some(instance.into()));
        Ok(())
    }

    /// The app's kind, and what a child is to run.
    fn code_to_isolate(&self, order: &Order) -> Result<(&'static str, Code), Refusal> {
        if let Some(app) = self.settings.builtin {
            return Ok((app.name, Code::Builtin(app.name.into())));
        }
        if order.embedded.is_some() {
            return Err("an app that is compiled into the server cannot be isolated: remove \
                        `isolation`, or build the app as a library"
                .into());
        }
        let no_code = "it has only static files, and so no code to isolate: remove `isolation`";
        Ok(("native", Code::Library(self.library(order)?.ok_or(no_code)?.into())))
    }

    fn isolate(
        &self,
        order: &Order,
        isolation: &isolation::Settings,
        code: Code,
        scratch: &Path,
    ) -> std::io::Result<Child> {
        let (environment, executor) = (self.environment(order), &self.settings.executor);
        let setup = Setup {
            executor: format!("{executor}/{}", environment.name),
            name: environment.name,
            context_path: environment.context_path,
            code,
            params: environment.params,
            root: environment.root.into(),
            data_dir: environment.data_dir.into(),
            temp_dir: environment.temp_dir.into(),
            files: environment.public.map(|_| isolation.files.clone()),
        };
        let tuning = order.provisions.tuning(executor);
        Child::start(setup, tuning, environment.sessions, isolation, scratch)
    }

    /// The library to load. `None` for a static app.
    fn library(&self, order: &Order) -> Result<Option<PathBuf>, Refusal> {
        let root = self.root.as_deref().ok_or("there is no folder or zip for it")?;
        let is_folder = self.scratch.is_none();
        if is_folder && layout::is_unbuilt(root) {
            let folder = root.display();
            return Err(Refusal::Unbuilt(format!("it is source code; try `quaycat dev {folder}`")));
        }
        match layout::library(root, self.settings.library.as_deref())? {
            // Serving its files alone would drop the filters that guard them.
            None if is_folder && order.replaces_native => Err(Refusal::from(
                "its library is gone; to make it a static app, remove the folder first",
            )),
            None if self.files.is_none() => Err(layout::what_is_missing(root).into()),
            library => Ok(library),
        }
    }

    fn environment(&self, order: &Order) -> Environment {
        let name = order.name.to_string();
        let temp_dir = match &self.scratch {
            Some(scratch) => scratch.path().join("tmp"),
            None => std::env::temp_dir(),
        };
        Environment {
            context_path: order.name.context_path(),
            params: self.settings.params.clone(),
            root: self.root.clone().unwrap_or_else(|| ".".into()),
            data_dir: order.work.data_of(&order.name),
            temp_dir,
            sessions: order.sessions.store(&name, self.settings.sessions),
            public: self.files.clone().map(|files| files as Arc<dyn PublicFiles>),
            name,
        }
    }
}

/// The app's own `app.toml`, with the conf's section laid over it.
fn read_settings(order: &Order, root: Option<&Path>) -> Result<AppSettings, Refusal> {
    let section = order.recipe.section.as_ref().map(|section| &section.document);
    let manifest = root.map(|root| root.join("app.toml")).filter(|manifest| manifest.exists());
    let shown_as = order.recipe.source.as_ref().map(|source| source.path.join("app.toml"));
    let mut document = match (manifest.zip(shown_as), section) {
        (Some((manifest, shown_as)), _) => Document::open_as(&manifest, &shown_as)?,
        (None, Some(section)) => section.clone(),
        (None, None) => Document::parse("app.toml", "", PathBuf::new())?,
    };
    if let Some(section) = section {
        document.overlay(section);
    }
    let executors: Vec<&str> = order.executors.iter().map(String::as_str).collect();
    Ok(document.read(|table| AppSettings::read(table, &executors))?)
}
