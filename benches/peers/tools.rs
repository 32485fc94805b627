//! The programs that the benchmark needs besides wrk.

use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::rig::process::Process;
use crate::rig::tool::Tool;

pub const H2LOAD: Tool = Tool::new("h2load", "nghttp2-client", "--version");
pub const CURL: Tool = Tool::new("curl", "curl", "--version");
pub const OPENSSL: Tool = Tool::new("openssl", "openssl", "version");
pub const NGINX: Tool = Tool::new("nginx", "nginx-light", "-v");

/// Runs a tool that must succeed, and returns what it printed.
pub fn run(command: &Command) -> Result<String> {
    Process::start(command)?.finish(Duration::from_secs(120))
}
