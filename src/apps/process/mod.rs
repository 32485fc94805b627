//! Apps that run in a process of their own, which the server starts and supervises.

mod command;
pub mod isolation;
mod supervisor;

pub use command::{CommandApp, CommandConfig};
pub use supervisor::{ProcessSpec, SERVICE_VARIABLES, Supervisor, SupervisorConfig};
