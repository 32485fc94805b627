//! The options that say which conf to use.

use std::path::PathBuf;

use crate::server::{DEFAULT_CONF, Server, ServerBuilder};

#[derive(clap::Args, Clone)]
pub(super) struct ConfOptions {
    /// The conf file [default: conf/server.toml if it exists, else a built-in one]
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Override one key, as in --set executor.default.kind=jetty
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

impl ConfOptions {
    pub fn file(&self) -> Option<PathBuf> {
        let default = PathBuf::from("conf/server.toml");
        self.conf.clone().or(default.exists().then_some(default))
    }

    pub fn server(&self) -> ServerBuilder {
        let mut builder = Server::builder();
        builder.source.file = self.file();
        builder.source.text = DEFAULT_CONF;
        builder.source.assignments = self.set.clone();
        builder
    }
}
