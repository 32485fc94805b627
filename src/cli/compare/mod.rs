//! The command that compares executors.

use super::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {}

pub(super) fn run(command: Command) -> Result {
    match command {}
}
