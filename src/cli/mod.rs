//! The `quaycat` command.

pub mod compare;
mod tools;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::apps::process::isolation;
use crate::server::{self, DEFAULT_CONF, Server, ServerBuilder};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// An HTTP web container: blocking handlers on the executor of your choice.
#[derive(Parser)]
#[command(name = "quaycat", version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    conf: ConfOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Serve. This is what a bare `quaycat` does
    Run(ConfOptions),
    /// Validate the conf as `run` would, without binding anything
    Check(ConfOptions),
    #[command(flatten)]
    Tool(tools::Command),
    #[command(flatten)]
    Compare(compare::Command),
    /// Be the process of an isolated app. Only the server runs this
    #[command(name = isolation::SUBCOMMAND, hide = true)]
    Isolated { app: String, folder: PathBuf },
}

#[derive(Args, Clone)]
struct ConfOptions {
    /// The conf file [default: conf/server.toml if it exists, else a built-in one]
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
    /// Override one key, as in --set executor.default.kind=jetty
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ConfOptions {
    fn file(&self) -> Option<PathBuf> {
        self.conf
            .clone()
            .or(Some("conf/server.toml".into()).filter(|usual: &PathBuf| usual.exists()))
    }

    fn server(&self) -> ServerBuilder {
        let mut builder = Server::builder();
        builder.source.file = self.file();
        builder.source.text = DEFAULT_CONF;
        builder.source.assignments = self.set.clone();
        builder
    }
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let line = CommandLine::parse();
    isolation::allow_children();
    let outcome = match line.command.unwrap_or(Command::Run(line.conf)) {
        Command::Run(conf) => run(&conf),
        Command::Check(conf) => check(&conf),
        Command::Tool(command) => tools::run(command),
        Command::Compare(command) => compare::run(command),
        Command::Isolated { folder, .. } => server::child::run(&folder),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(conf: &ConfOptions) -> Result {
    // The usual hook writes straight to standard error, which can block the thread that panicked.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!("thread {} {panic}", std::thread::current().name().unwrap_or("?"));
    }));
    Ok(conf.server().run()?)
}

fn check(conf: &ConfOptions) -> Result {
    for warning in conf.server().warnings()? {
        eprintln!("warning: {warning}");
    }
    let name = conf.file().map_or("the default conf".into(), |file| file.display().to_string());
    println!("{name} is valid");
    Ok(())
}
