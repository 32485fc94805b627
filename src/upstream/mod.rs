//! Apps that are other HTTP servers: a reverse proxy, and a supervisor for those that we start.

mod address;
mod backend;
mod proxy;
mod settings;
mod supervisor;

pub use address::Address;
pub use backend::Backend;
pub use proxy::{Framing, HopHeaders, Proxy, ReplyHead};
pub use settings::{Limits, Settings};
pub use supervisor::{
    Launch, ProcessState, ProcessStatus, SERVICE_VARIABLES, Supervision, Supervisor,
};
