//! The filters that the conf file sets. They run on I/O threads, for every kind of app.
//!
//! To add a type, write a file that implements [`filter::Filter`], and list it in `config.rs`.

mod address;
mod chain;
mod config;
mod cors;
mod filter;
mod form_login;
mod headers;
mod https;
mod location;
mod login;
mod rate_limit;
mod rewrite;
mod scope;

pub use chain::Filters;
pub use config::FiltersConfig;
