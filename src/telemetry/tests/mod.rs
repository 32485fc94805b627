//! The logs and counters, driven as the connector drives them, onto real files and pipes.

mod access_files;
mod access_lines;
mod counters;
mod fixture;
mod server_log;
