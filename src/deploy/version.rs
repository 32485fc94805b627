//! One started version of an app.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use tempfile::TempDir;

use super::app_settings::AppSettings;
use super::scan::Source;
use crate::api::Instance;
use crate::apps::files::PublicFolder;
use crate::apps::process::isolation::Child;
use crate::apps::process::{CommandApp, ProcessStatus};
use crate::apps::proxy::Proxy;
use crate::exchange::Drain;
use crate::exchange::compress;

/// Dropping a version runs its stop hooks, so only the deployer's threads do that.
pub(super) struct Version {
    pub kind: &'static str,
    pub settings: AppSettings,
    pub instance: Option<Arc<dyn Instance>>,
    pub files: Option<Arc<PublicFolder>>,
    pub proxy: Option<Proxy>,
    pub command: Option<CommandApp>,
    pub child: Option<Child>,
    pub drain: Drain,
    pub source: Option<Source>,
    /// Its folder, or where its zip was unpacked.
    pub root: Option<PathBuf>,
    /// Last, so that it outlives the app's stop hooks.
    pub scratch: Option<TempDir>,
}

impl Version {
    /// Opens `public/`, again if the way that files are compressed has changed.
    pub fn open_files(&mut self, compression: &compress::CompressionConfig) -> Result<(), String> {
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
        self.drain.ended().now_or_never().is_none()
            || self.child.as_ref().is_some_and(Child::is_busy)
    }

    /// The process that its requests go to.
    pub fn process(&self) -> Option<ProcessStatus> {
        self.command.as_ref().map(CommandApp::status).or(self.child.as_ref().map(Child::status))
    }

    /// The name of the executor that its handlers run on, if it has any.
    pub fn executor(&self) -> Option<&str> {
        let own = self.instance.as_ref().map(|_| self.settings.executor.as_str());
        own.or(self.child.as_ref().map(Child::executor))
    }
}
