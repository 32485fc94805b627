//! Quaycat beside its peers, under wrk and h2load: `cargo bench --bench peers -- --help`.
//!
//! Tables go to standard output and progress to standard error. An entry that cannot start, or
//! that gives a wrong reply, fails alone: the rest is measured, and the exit status is 1.

mod axum_peer;
mod cores;
mod entries;
mod floor;
mod hyper_peer;
mod instance;
mod java;
mod load;
mod measure;
mod options;
mod paced;
mod plot;
mod report;
mod rounds;
mod routes;
mod rows;
mod table;
mod tools;
mod websocket;
mod workspace;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use quaycat::internal::loadtest::{self, Result};

use options::{Options, Role};
use report::Report;
use workspace::Workspace;

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.role {
        Some(Role::Floor { port }) => floor::serve(port),
        Some(Role::Hyper { port, threads }) => hyper_peer::serve(port, threads),
        Some(Role::Axum { port }) => axum_peer::serve(port),
        None if options.list => {
            print!("{}", table::row_list());
            Ok(())
        }
        None => benchmark(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn benchmark(options: &Options) -> Result<()> {
    loadtest::catch_interrupts()?;
    loadtest::raise_descriptor_limit()?;
    let plan = entries::plan(options)?;
    let workspace = Workspace::prepare(options, &plan)?;
    // Opened first, so that a bad path does not cost a whole run.
    let create =
        |path: &PathBuf| File::create(path).map_err(|error| format!("{}: {error}", path.display()));
    let json = options.json.as_ref().map(create).transpose()?;
    let plot = options.plot.as_ref().map(create).transpose()?;
    eprintln!("warming and timing will take {} s", rounds::seconds_of_load(options, &plan));

    let mut report = Report::new(options, workspace.versions.clone())?;
    print!("{}", table::header(&report));
    let finished = plan
        .chunk_by(|a, b| a.row.setup == b.row.setup)
        .try_for_each(|plans| rounds::run(&workspace, plans, &mut report));
    print!("{}", table::footprints(&report.footprints));
    if let Some(mut file) = json {
        writeln!(file, "{}", serde_json::to_string_pretty(&report)?)?;
    }
    if let Some(mut file) = plot {
        file.write_all(plot::render(&report).as_bytes())?;
    }
    finished?;
    match report.failures() {
        0 => Ok(()),
        count => Err(format!("failed entries: {count}; each is explained under its table").into()),
    }
}
