//! The logs and meters, driven as the connector drives them, onto real files and pipes.

mod access_files;
mod access_lines;
mod meters;
mod rig;
mod server_log;
