//! The commands that make instances, apps and password hashes.

use super::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) fn run(command: Command) -> Result {
    match command {}
}
