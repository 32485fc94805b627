//! Carries a request from its I/O thread to a blocking handler, and the reply back.
//!
//! A small body crosses with its request and a small reply returns whole: one trip each way. Only
//! what is larger streams, which ties a thread to the client's pace. So a request must hold
//! streaming passes before it streams, and there are fewer of those than there are threads.

mod batch;
mod clearance;
mod executors;
mod job;
mod lane;
mod live;
mod pipe;
mod receive;
mod runner;
mod streamer;

pub use executors::{
    ExecutorFigures, ExecutorSettings, Executors, prepare_executors, read_executor, read_executors,
};
pub use lane::{Dispatcher, NamedExecutor};
pub use runner::Runner;
