//! The command line.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand, ValueEnum, value_parser};

use crate::entries::Server;
use crate::rows::ROWS;

/// Measures Quaycat beside Tomcat, Jetty, nginx, hyper, axum and an epoll floor, on loopback.
///
/// Java comes from JAVA_HOME or PATH and must be a JDK, 21 or later. Run nothing else meanwhile.
/// For the whole table in the least time: --rounds 2 --seconds 1 --warmup 3
#[derive(Parser)]
#[command(name = "peers", bin_name = "cargo bench --bench peers --")]
pub struct Options {
    /// Rows to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    pub rows: Vec<String>,

    /// Servers to run, separated by commas
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "quaycat,tomcat,tomcat-virtual,jetty,nginx,hyper,floor")]
    pub servers: Vec<Server>,

    /// Quaycat's executor kinds, separated by commas; each is an entry of its own
    #[arg(long, value_delimiter = ',', default_value = "tomcat,jetty")]
    pub kinds: Vec<String>,

    /// What serves /bench in the `quaycat` entries
    #[arg(long, default_value = "builtin")]
    pub app: App,

    /// Timed runs of each server on each row
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,

    /// Length of a timed run
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,

    /// Seconds for which a JVM is warmed on each row that takes it down a new path, and twice that
    /// on its first. Otherwise a server gets one second
    #[arg(long, default_value_t = 10)]
    pub warmup: u16,

    /// Give the server one core, and the clients the others
    #[arg(long)]
    pub pin: bool,

    /// A setting for Quaycat; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,

    /// The Quaycat binary
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_quaycat"))]
    pub quaycat: PathBuf,

    /// Also write the report, with every round's figures, to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Also plot Quaycat's ratios to its best peer, as SVG, in this file
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,

    /// List the rows and the servers that take part in each
    #[arg(long)]
    pub list: bool,

    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,

    #[command(subcommand)]
    pub role: Option<Role>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum App {
    Builtin,
    Native,
}

/// The peers that this binary runs as child processes of itself.
#[derive(Subcommand)]
pub enum Role {
    #[command(hide = true)]
    Floor { port: u16 },
    #[command(hide = true)]
    Hyper { port: u16, threads: usize },
    #[command(hide = true)]
    Axum { port: u16 },
}
