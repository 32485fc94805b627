//! A request and its response as the I/O threads see them, and the [`Service`] that joins the two.

mod allowance;
pub mod compress;
mod connection;
mod drain;
mod gate;
pub mod headers;
mod incoming;
mod request;
mod response;
mod service;

pub use allowance::{Allowance, most_of};
pub use connection::{ConnectionHandle, Duplex, Protocol, Tunnel};
pub use drain::{Drain, InFlight};
pub use gate::{Gate, Pass, Tally};
pub use incoming::{BodyProgress, IncomingBody};
pub use request::{Exchange, Guards, host_name};
pub use response::{
    PublicFile, Response, ResponseBody, add_slash, error_response, not_found, refuse,
};
pub use service::Service;
