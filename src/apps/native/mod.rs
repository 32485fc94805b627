//! Opens a native app's library, and presents it as an [`Instance`].

#![allow(unsafe_code)]

mod callbacks;
mod elf;
mod library;
mod native;

use std::path::Path;

pub use elf::check as check_elf;
pub use library::MAX_LIBRARIES;

use crate::api::{Environment, Error, Instance, Result};

/// Loads a library and starts its app. It blocks. The error's `Display` says what is wrong.
///
/// The file may be overwritten or removed as soon as this returns.
pub fn load(library: &Path, environment: Environment) -> Result<Box<dyn Instance>> {
    let opened = library::open(library, &environment).map_err(|why| {
        let name = library.file_name().unwrap_or_default().display();
        Error::internal(format!("cannot load {name}: {why}"))
    })?;
    Ok(Box::new(native::NativeApp::start(opened, environment)?))
}
