//! The apps compiled into the server.

pub mod async_workload;
pub mod welcome;
pub mod workload;

use self::welcome::ConnectorUrls;
use super::AppFactory;

/// An app that `builtin = "NAME"` selects.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Builtin {
    Workload,
    AsyncWorkload,
    Welcome,
}

impl Builtin {
    pub const ALL: [Self; 3] = [Self::Workload, Self::AsyncWorkload, Self::Welcome];

    pub fn name(self) -> &'static str {
        match self {
            Self::Workload => "workload",
            Self::AsyncWorkload => "async-workload",
            Self::Welcome => "welcome",
        }
    }

    pub fn factory(self, urls: &ConnectorUrls) -> AppFactory {
        match self {
            Self::Workload => AppFactory::blocking(workload::app),
            Self::AsyncWorkload => AppFactory::service(async_workload::app),
            Self::Welcome => {
                let urls = urls.clone();
                AppFactory::blocking(move || welcome::app(urls.clone()))
            }
        }
    }
}
