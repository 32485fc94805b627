//! Thread pools for blocking work, with the rules of Tomcat's, Jetty's, the JDK's and Dubbo's.
//!
//! One core parks, wakes, starts, retires and counts threads. A [`Kind`] adds only a [`Policy`],
//! which says when a task queues, when the pool grows and when it shrinks. The `adaptive` kind
//! adds a governor, which moves a limit on running tasks. Nothing here knows of HTTP. The README
//! beside this file gives the protocol.
//!
//! ```
//! use quaycat::executor::{Executor, Kinds, Options};
//! use std::time::Duration;
//!
//! let tomcat = Kinds::default().get("tomcat").ok_or("no such kind")?;
//! let options = Options { max_threads: Some(4), ..Options::default() };
//! let executor = Executor::start("jobs", tomcat.settings(&options)?)?;
//! executor.execute(|| println!("on a pool thread"))?;
//! assert!(executor.shutdown(Duration::from_secs(30)).is_clean());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod durations;
mod governor;
mod kinds;
mod options;
mod policy;
mod pool;
mod stats;
mod task;

pub(crate) use durations::Histogram;
pub use kinds::Kinds;
pub use options::{Defaults, Options, Queue, SettingsError};
pub use policy::{Admission, Claim, Kind, Load, Policy, Settings};
pub(crate) use pool::three_quarters;
pub use pool::{Builder, Executor};
pub(crate) use stats::WaitRecorder;
pub use stats::{QueueWait, Report, Running, Stats, Stopped};
pub(crate) use task::{Class, Scheduler, Source, Tier};
pub use task::{Outcome, Rejection, Task, Ticket};
