//! `quaycat compare`: runs wrk on one path under each executor setting, and says which to use.
//!
//! The user's conf and apps run in scratch servers, one at a time. See `docs/compare.md`.

mod candidate;
mod html;
mod options;
mod plot;
mod probe;
mod report;
pub mod rig;
mod rounds;
mod scratch;
mod server;
mod verdict;

use std::fs;

use candidate::Candidate;
use options::Options;
use report::Report;
use rig::process::{self, Tether};
use rig::wrk::WRK;
use rounds::Schedule;
use scratch::Scratch;
use server::Stage;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run wrk on a path under each executor, and say which to use
    Compare(Options),
    #[command(hide = true)]
    ScratchServer(Scratch),
    #[command(hide = true)]
    Tether(Tether),
}

pub(super) fn run(command: Command) -> super::Result {
    let outcome = match command {
        Command::Compare(options) => compare(&options),
        Command::ScratchServer(scratch) => scratch.serve(),
        Command::Tether(tether) => Err(tether.exec()),
    };
    outcome.map_err(|error| error as _)
}

fn compare(options: &Options) -> rig::Result {
    // Closed, so that no child inherits them.
    drop(crate::sys::inherited_sockets());
    process::catch_interrupts()?;
    process::raise_descriptor_limit()?;
    let request = options.request()?;
    let wrk = WRK
        .version()
        .map_err(|error| format!("{error}\nelsewhere, build it from https://github.com/wg/wrk"))?;
    options.conf.server().check()?;
    let notes = scratch::changes(&options.conf.server().source.document()?).notes;
    notes.iter().for_each(|note| eprintln!("note: {note}"));

    let stage = Stage::new(&options.conf)?;
    let route = probe::route(&stage.start(&[])?, &request)?;
    let candidates = Candidate::list(&options.tries, &route, &options.conf)?;
    // Made first, so that a bad folder does not cost a whole run.
    let folder = &options.output;
    let unwritable = |error| format!("cannot write in {}: {error}", folder.display());
    fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(unwritable)?;

    let schedule = Schedule::new(options, candidates.len(), route.latency);
    eprintln!("{} runs on executor `{}`. {schedule}", request.target, route.executor);
    let samples = schedule.run(&stage, &request, &route.executor, &candidates)?;
    let setting = report::Setting {
        quaycat: env!("CARGO_PKG_VERSION"),
        wrk,
        machine: rig::machine()?,
        request: request.to_string(),
        executor: route.executor,
        notes,
        schedule,
    };
    let report = Report::new(setting, candidates, samples);
    print!("{report}");
    let (json, page) = (folder.join("report.json"), folder.join("report.html"));
    fs::write(&json, serde_json::to_string_pretty(&report)? + "\n").map_err(unwritable)?;
    fs::write(&page, html::render(&report)).map_err(unwritable)?;
    println!("\nWrote {} and {}", page.display(), json.display());
    Ok(())
}
