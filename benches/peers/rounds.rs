//! The schedule: start, verify and warm each entry, then time them all in interleaved rounds.
//!
//! One server is under load at a time. Each round starts one entry later than the last, so that
//! drift in the machine's speed, and whatever a run leaves behind, fall on no entry in particular.

use crate::entries::{Entry, RowPlan};
use crate::instance::Instance;
use crate::loadtest::{check_interrupt, median};
use crate::options::Options;
use crate::report::{Footprint, Report, RowReport, Sample};
use crate::rows::{Method, Row};
use crate::workspace::Workspace;
use crate::{Result, measure, table};

/// An entry's server, kept from one row to the next.
struct StartedEntry {
    entry: Entry,
    instance: Instance,
    first_reply_ms: Option<f64>,
    /// The rows that it has been warmed on.
    warmed: Vec<&'static Row>,
}

/// How long the plan keeps servers under load. Starting and stopping them comes on top.
pub fn seconds_of_load(options: &Options, plan: &[RowPlan]) -> u32 {
    let mut total = 0;
    for plans in plan.chunk_by(|a, b| a.row.setup == b.row.setup) {
        for (index, RowPlan { row, entries }) in plans.iter().enumerate() {
            let earlier: Vec<&Row> = plans[..index].iter().map(|planned| planned.row).collect();
            for entry in entries {
                total +=
                    warmup(options, entry, row, &earlier) + rounds(options, row) * options.seconds;
            }
        }
    }
    total
}

fn rounds(options: &Options, row: &Row) -> u32 {
    if row.method == Method::Idle { 1 } else { options.rounds }
}

fn warmup(options: &Options, entry: &Entry, row: &Row, earlier: &[&Row]) -> u32 {
    let full = u32::from(options.warmup);
    if row.method == Method::Idle {
        // A JVM would put the connections in heap that the warm-up had already made resident.
        0
    } else if !entry.server.is_jvm() || earlier.iter().any(|earlier| row.is_warmed_by(earlier)) {
        full.min(1)
    } else if earlier.is_empty() {
        2 * full
    } else {
        full
    }
}

/// Runs rows that share a setup, printing each as it ends, and then stops their servers.
pub fn run(workspace: &Workspace, plans: &[RowPlan], report: &mut Report) -> Result<()> {
    let mut idle: Vec<StartedEntry> = Vec::new();
    for RowPlan { row, entries } in plans {
        let mut runs = Vec::new();
        for entry in entries {
            let kept = idle.extract_if(.., |running| running.entry == *entry).next();
            let running = kept.map_or_else(|| StartedEntry::start(workspace, entry, row), Ok);
            runs.push(EntryRun::new(workspace, entry, row, running));
            check_interrupt()?;
        }
        for round in 0..rounds(workspace.options, row) as usize {
            for turn in 0..runs.len() {
                runs[(round + turn) % entries.len()].time(workspace, row);
                check_interrupt()?;
            }
        }

        let mut outcomes = Vec::new();
        for EntryRun { entry, running, samples } in runs {
            if row.gives_footprint()
                && let (Some(running), Ok(samples)) = (&running, &samples)
            {
                report.footprints.push(Footprint {
                    server: entry.to_string(),
                    resident_mib: samples.last().map(|sample| sample.resident_mib),
                    first_reply_ms: running.first_reply_ms,
                    is_jvm: entry.server.is_jvm(),
                });
            }
            idle.extend(running);
            outcomes.push((entry, samples));
        }
        let row = RowReport::new(row, outcomes);
        print!("{}", table::row(&row));
        report.rows.push(row);
    }
    Ok(())
}

/// An entry's progress through one row.
struct EntryRun<'a> {
    entry: &'a Entry,
    running: Option<StartedEntry>,
    /// The rounds so far, or the failure that ended them.
    samples: Result<Vec<Sample>>,
}

impl<'a> EntryRun<'a> {
    fn new(
        workspace: &Workspace,
        entry: &'a Entry,
        row: &'static Row,
        running: Result<StartedEntry>,
    ) -> Self {
        let (running, samples) = match running {
            Ok(mut running) => {
                let ready = running.prepare(workspace, row);
                (Some(running), ready.map(|()| Vec::new()))
            }
            Err(error) => (None, Err(error)),
        };
        let mut entry_run = Self { entry, running, samples };
        entry_run.drop_if_failed();
        entry_run
    }

    fn time(&mut self, workspace: &Workspace, row: &Row) {
        let (Some(running), Ok(samples)) = (&mut self.running, &mut self.samples) else { return };
        match running.sample(workspace, row) {
            Ok(sample) => {
                let (name, figure) = sample.headline();
                eprintln!("{}: {}: {figure:.1} {name}", row.name, self.entry);
                samples.push(sample);
            }
            Err(error) => self.samples = Err(error),
        }
        self.drop_if_failed();
    }

    /// A server that failed may be dead or spinning: the next row starts a new one.
    fn drop_if_failed(&mut self) {
        if self.samples.is_err() {
            self.running = None;
        }
    }
}

impl StartedEntry {
    fn start(workspace: &Workspace, entry: &Entry, row: &Row) -> Result<Self> {
        let mut first_replies = Vec::new();
        let mut start = || {
            let instance = Instance::start(workspace, entry, row.setup)?;
            first_replies.push(instance.first_reply.as_secs_f64() * 1e3);
            Result::Ok(instance)
        };
        if row.gives_footprint() {
            for _ in 1..workspace.options.rounds {
                start()?;
            }
        }
        let instance = start()?;
        Ok(Self {
            entry: entry.clone(),
            instance,
            first_reply_ms: median(first_replies),
            warmed: Vec::new(),
        })
    }

    fn prepare(&mut self, workspace: &Workspace, row: &'static Row) -> Result<()> {
        measure::verify(workspace, &self.instance, row)?;
        let seconds = warmup(workspace.options, &self.entry, row, &self.warmed);
        if seconds > 0 {
            eprintln!("{}: {}: warming for {seconds} s", row.name, self.entry);
            measure::warm(workspace, &self.instance, row, seconds)?;
        }
        self.warmed.push(row);
        Ok(())
    }

    fn sample(&mut self, workspace: &Workspace, row: &Row) -> Result<Sample> {
        let sample = measure::sample(workspace, &self.instance, row, workspace.options.seconds);
        // If the server died, that explains more than the client's error does.
        self.instance.process.check_alive()?;
        sample
    }
}
