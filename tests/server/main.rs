//! The server as an operator meets it: the conf file, deploying, reloading and embedding.

#[path = "../support/mod.rs"]
pub mod support;

mod conf;
mod deploy;
mod embedded;
mod native;
mod reload;
mod zips;
