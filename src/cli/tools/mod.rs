//! The commands that make instances, apps and password hashes.

mod cargo;
mod contents;
pub(super) mod dev;
mod files;
pub(super) mod new;
pub(super) mod pack;
pub(super) mod passwd;
mod project;
mod vendored;

use self::files::create;
use super::error::{Result, cannot};
