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

mod governor;
mod handle;
mod kinds;
mod policy;
mod pool;
mod reach;
mod report;
mod settings;
mod stats;
mod task;

pub use handle::{Builder, Executor};
pub use kinds::{Defaults, Kind, Kinds};
pub use policy::{Admission, Claim, Load, Policy};
pub use report::Report;
pub use settings::{Options, Queue, Settings, SettingsError};
pub use stats::{QueueWait, Running, Stats, Stopped};
pub use task::{Outcome, Rejection, Task, Ticket};
