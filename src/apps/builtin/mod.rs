//! The apps compiled into the server.

pub mod workload;

use crate::api::{App, reply};

/// An app that `builtin = "NAME"` selects.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Builtin {
    Workload,
    Welcome,
}

impl Builtin {
    pub const ALL: [Self; 2] = [Self::Workload, Self::Welcome];

    pub fn name(self) -> &'static str {
        match self {
            Self::Workload => "workload",
            Self::Welcome => "welcome",
        }
    }

    pub fn app(self) -> App {
        match self {
            Self::Workload => workload::app(),
            Self::Welcome => App::new().get("/", |_| Ok(reply::html(include_str!("welcome.html")))),
        }
    }
}
