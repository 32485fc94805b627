//! Apps that run in a process of their own, which the server starts and supervises.

mod backend;
pub mod isolation;
mod supervisor;

pub use backend::Backend;
pub use supervisor::{
    ProcessSpec, ProcessState, ProcessStatus, Report, SERVICE_VARIABLES, Supervisor,
    SupervisorConfig,
};
