//! The reverse proxy.
//!
//! A request drives its upstream socket from its own task, so the usual one costs a write and a
//! read, and no task, channel, lock or new timer.

mod body;
mod config;
mod connection;
mod error;
mod framing;
mod hop;
mod paths;
mod pool;
mod reply_head;
mod request;
mod request_head;
mod service;
mod tunnel;
mod upstream;

pub use config::{Prefix, ProxyConfig, ProxyLimits, UpstreamConfig};
pub use framing::Framing;
pub use hop::HopHeaders;
pub use reply_head::ReplyHead;
pub use service::Proxy;
pub use upstream::Endpoint;
