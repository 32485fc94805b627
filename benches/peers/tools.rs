//! The programs that the benchmark needs besides wrk.

use std::process::Command;
use std::time::Duration;

use crate::Result;
use crate::loadtest::{Process, Tool};

pub const H2LOAD: Tool =
    Tool { program: "h2load", package: "nghttp2-client", version_flag: "--version" };
pub const CURL: Tool = Tool { program: "curl", package: "curl", version_flag: "--version" };
pub const OPENSSL: Tool = Tool { program: "openssl", package: "openssl", version_flag: "version" };
pub const NGINX: Tool = Tool { program: "nginx", package: "nginx-light", version_flag: "-v" };

/// Runs a tool that must succeed, and returns what it printed.
pub fn run(command: &Command) -> Result<String> {
    Process::start(command)?.finish(Duration::from_secs(120))
}
