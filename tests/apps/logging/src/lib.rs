//! The same logging, as a blocking app and as an async one.

mod apps;

pub use apps::{app, service};
use quaycat::Context;
use tracing_subscriber::prelude::*;

/// Sets a logger as a program would, in the way that the parameter `init` names.
pub fn init(context: &Context) {
    match context.param("init").unwrap() {
        "fmt" => tracing_subscriber::fmt().init(),
        "try" => tracing_subscriber::fmt().try_init().unwrap(),
        "registry" => tracing_subscriber::registry().with(tracing_subscriber::fmt::layer()).init(),
        _ => env_logger::init(),
    }
}
