//! The apps compiled into the server.

pub mod workload;

use crate::api::{App, reply};

/// An app that `builtin = "NAME"` selects.
#[derive(Clone, Copy)]
pub struct Builtin {
    pub name: &'static str,
    pub make: fn() -> App,
}

/// All of them.
pub const APPS: [Builtin; 2] =
    [Builtin { name: "workload", make: workload::app }, Builtin { name: "welcome", make: welcome }];

fn welcome() -> App {
    App::new().get("/", |_| Ok(reply::html(include_str!("welcome.html"))))
}
