//! Starts a version's code: an upstream, a child process, or an app in this process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout;
use super::order::{Order, Refusal};
use super::version::Version;
use crate::api::{Environment, PublicFiles};
use crate::apps::native;
use crate::apps::process::CommandApp;
use crate::apps::process::isolation::{self, Child, Code, Setup};
use crate::apps::proxy::Proxy;

impl Version {
    pub fn start_code(&mut self, order: &Order) -> Result<(), Refusal> {
        if self.settings.upstream.is_some() || self.settings.command.is_some() {
            if !order.upstream_apps {
                return Err("it is an upstream app, and deploy.upstream_apps is false".into());
            }
            let app = order.name.to_string();
            self.kind = "upstream";
            self.proxy = self.settings.upstream.as_ref().map(|config| Proxy::new(&app, config));
            if let Some(config) = &self.settings.command {
                self.command = Some(CommandApp::start(&app, config)?);
            }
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
            ("native", native::load(&library, self.environment(order))?)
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
