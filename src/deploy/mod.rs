//! Keeps the apps that are served in step with the conf and the `webapps` folders.
//!
//! A new version is started beside the old one, on a thread of its own. Only when it is up do
//! requests go to it. The old one then drains, and is stopped when its last request has ended or
//! at `deploy.drain_timeout`. A version that fails changes nothing but the app's status.

mod archive;
mod config;
mod deployer;
mod deployment;
mod name;
mod registry;
mod scan;
mod version;
mod work;

pub use config::{AppConfig, DeployConfig};
pub use deployer::Deployer;
pub use deployment::{AppState, AppStatus, DrainingStatus, Snapshot};
pub use name::AppName;
pub use registry::Reconfigure;
pub use scan::dry_run;
pub use version::DeployContext;
pub use work::WorkFolder;
