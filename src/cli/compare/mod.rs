//! `quaycat compare`: runs wrk on one path under each executor setting, and says which to use.
//!
//! The user's conf and apps run in temporary servers, one at a time. See `docs/compare.md`.

mod candidate;
mod client;
mod html;
mod options;
mod probe;
mod recommendation;
mod report;
mod schedule;
mod server;
mod temp_server;

use std::fs;

use self::candidate::Candidate;
pub(super) use self::options::CompareOptions;
use self::recommendation::Recommendation;
use self::report::{Report, RunInfo};
use self::schedule::Schedule;
use self::server::Launcher;
pub(super) use self::temp_server::TempServerOptions;
use super::error::{Result, cannot};
use super::loadtest::{self, WRK};

pub(super) fn run(options: &CompareOptions) -> Result {
    // Closed, so that no child inherits them.
    drop(crate::sys::inherited_sockets());
    loadtest::catch_interrupts()?;
    loadtest::raise_descriptor_limit()?;
    let request = options.request()?;
    let wrk = WRK
        .version()
        .map_err(|error| format!("{error}\nelsewhere, build it from https://github.com/wg/wrk"))?;
    options.conf.server().check()?;
    let notes = temp_server::changes(&options.conf.server().source.document()?).notes;
    for note in &notes {
        eprintln!("note: {note}");
    }

    let launcher = Launcher::new(&options.conf)?;
    let route = probe::route(&launcher.start(&[])?, &request)?;
    let mut candidates = Candidate::list(&options.tries, &route, &options.conf)?;
    // Made first, so that a bad folder does not cost a whole run.
    let folder = &options.output;
    let unwritable = cannot("write in", folder);
    fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)).map_err(&unwritable)?;

    let schedule = Schedule::new(options, candidates.len(), route.latency);
    eprintln!("{} runs on executor `{}`. {schedule}", request.target, route.executor);
    schedule.run(&launcher, &request, &route.executor, &mut candidates)?;
    let run = RunInfo {
        quaycat: env!("CARGO_PKG_VERSION"),
        wrk,
        machine: loadtest::machine()?,
        request: request.to_string(),
        executor: route.executor,
        notes,
        schedule,
    };
    let report = Report { run, verdict: Recommendation::of(&candidates), results: candidates };
    print!("{report}");
    let (json, page) = (folder.join("report.json"), folder.join("report.html"));
    fs::write(&json, serde_json::to_string_pretty(&report)? + "\n").map_err(&unwritable)?;
    fs::write(&page, html::render(&report)).map_err(&unwritable)?;
    println!("\nWrote {} and {}", page.display(), json.display());
    Ok(())
}
