//! The programs that a measurement needs, and what to install when one is missing.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::Result;
use super::process::Process;

/// A program from the system.
pub struct Tool {
    program: &'static str,
    package: &'static str,
    version_flag: &'static str,
}

impl Tool {
    /// `package` is its name on Debian.
    pub const fn new(
        program: &'static str,
        package: &'static str,
        version_flag: &'static str,
    ) -> Self {
        Self { program, package, version_flag }
    }

    /// Fails, with advice, if it is not installed.
    pub fn command(&self) -> Result<Command> {
        let Self { program, package, .. } = self;
        let path = find(program).ok_or_else(|| {
            format!("{program} is not on PATH; on Debian or Ubuntu: apt install {package}")
        })?;
        Ok(Command::new(path))
    }

    /// Such as `nginx 1.22.1`.
    pub fn version(&self) -> Result<String> {
        let mut process = Process::start(self.command()?.arg(self.version_flag))?;
        // wrk exits with 1 after printing its version.
        process.wait(Duration::from_secs(30))?;
        let output = process.output();
        let number = output
            .split([' ', '/', '\n'])
            .find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        Ok(format!("{} {}", self.program, number.unwrap_or("of unknown version")))
    }
}

/// Looks on PATH, then in /usr/sbin: nginx is there, and an ordinary user's PATH leaves it out.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain([PathBuf::from("/usr/sbin")])
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
