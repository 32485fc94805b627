//! The session stores, over real files and a real redis-server.

mod contract;
mod embedded;
mod fixtures;
mod shared;
