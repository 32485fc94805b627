//! One running version of an upstream app.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Command, Stdio};

use super::{ProcessSpec, ProcessStatus, Supervisor};
use crate::apps::proxy::settings::{Program, Source};
use crate::apps::proxy::{Address, Proxy, ProxyConfig};

/// An upstream app's proxy and, if it has a `command`, its process. Dropping it blocks until that
/// process has stopped.
pub struct Backend {
    proxy: Proxy,
    supervisor: Option<Supervisor>,
}

impl Backend {
    /// Starts the program, if there is one, and blocks until it accepts connections.
    pub fn start(app: &str, settings: &ProxyConfig) -> io::Result<Self> {
        match &settings.source {
            Source::Servers(urls) => {
                Ok(Self { proxy: Proxy::to_servers(app, urls, settings), supervisor: None })
            }
            Source::Program(program) => {
                let launched = program.clone();
                let supervisor =
                    Supervisor::start(app, program.supervision.clone(), move || launch(&launched))?;
                let proxy = Proxy::to_program(app, &supervisor, program.prefix.clone(), settings);
                Ok(Self::supervised(proxy, supervisor))
            }
        }
    }

    /// Joins a process that has started with the proxy to it.
    pub fn supervised(proxy: Proxy, supervisor: Supervisor) -> Self {
        Self { proxy, supervisor: Some(supervisor) }
    }

    /// Where the app's requests go.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// How the program is doing, if there is one.
    pub fn process(&self) -> Option<ProcessStatus> {
        self.supervisor.as_ref().map(Supervisor::status)
    }
}

/// Each start gets a new port, so that it need not wait for the last one to come free.
fn launch(program: &Program) -> io::Result<ProcessSpec> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let port = address.port().to_string();
    let fill = |text: &String| text.replace("{port}", &port);
    let mut command = match program.name.contains('/') {
        true => Command::new(program.directory.join(&program.name)),
        false => Command::new(&program.name),
    };
    command
        .args(program.arguments.iter().map(fill))
        .env("PORT", &port)
        .envs(program.env.iter().map(|(name, value)| (name, fill(value))))
        .current_dir(&program.directory)
        .stdin(Stdio::null());
    Ok(ProcessSpec { command, address: Address::Tcp(address.to_string()) })
}
