//! The apps compiled into the server.

pub mod workload;

use crate::api::{App, reply};

/// An app that `builtin = "NAME"` selects.
#[derive(Clone, Copy)]
pub struct Builtin {
    pub name: &'static str,
    pub make: fn() -> App,
    /// It is one fixed page, for which no threads need be kept from other apps.
    pub is_placeholder: bool,
}

/// All of them.
pub const APPS: [Builtin; 2] = [
    Builtin { name: "workload", make: workload::app, is_placeholder: false },
    Builtin { name: "welcome", make: welcome, is_placeholder: true },
];

fn welcome() -> App {
    App::new().get("/", |_| Ok(reply::html(include_str!("welcome.html"))))
}
