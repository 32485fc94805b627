//! Keeps the apps that are served in step with the conf and the `webapps` folders.
//!
//! A new version is started beside the old one, on a thread of its own. Only when it is up does
//! the table change; the old one is stopped once its last request has ended. A version that fails
//! changes nothing but the app's status.

mod app_settings;
mod archive;
mod code;
mod deployer;
mod fleet;
mod layout;
mod name;
mod order;
mod routing;
mod scan;
mod settings;
mod slot;
mod status;
mod unrest;
mod version;
mod work;

pub use app_settings::AppSettings;
pub use deployer::{Deployer, Facilities, Plan};
pub use name::AppName;
pub use scan::Survey;
pub use settings::{AppFactory, Settings};
pub use status::{AppState, AppStatus};
pub use work::WorkFolder;
