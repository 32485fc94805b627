//! The schedule: start, verify and warm each entry, then time them all in interleaved rounds.
//!
//! One server is under load at a time. Each round starts one entry later than the last, so that
//! drift in the machine's speed, and whatever a run leaves behind, fall on no entry in particular.

use crate::entries::{Entry, Heat};
use crate::instance::Instance;
use crate::load::{self, Client, Totals};
use crate::process::check_interrupt;
use crate::report::{Footprint, Report, RowReport, Sample, median};
use crate::rows::Row;
use crate::stage::Stage;
use crate::{Result, table};

/// An entry's server, kept from one row to the next.
struct Running {
    entry: Entry,
    instance: Instance,
    first_reply_ms: Option<f64>,
    warm: bool,
}

/// Runs rows that share a setup, printing each as it ends, and then stops their servers.
pub fn run(stage: &Stage, heats: &[Heat], report: &mut Report) -> Result<()> {
    let mut idle: Vec<Running> = Vec::new();
    for Heat { row, entries } in heats {
        let mut lanes = Vec::new();
        for entry in entries {
            let kept = idle.extract_if(.., |running| running.entry == *entry).next();
            let running = kept.map_or_else(|| Running::start(stage, entry, row), Ok);
            lanes.push(Lane::new(stage, entry, row, running));
            check_interrupt()?;
        }
        for round in 0..stage.options.rounds as usize {
            for turn in 0..lanes.len() {
                lanes[(round + turn) % entries.len()].time(stage, row);
                check_interrupt()?;
            }
        }

        let mut outcomes = Vec::new();
        for Lane { entry, running, samples } in lanes {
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
struct Lane<'a> {
    entry: &'a Entry,
    running: Option<Running>,
    /// The rounds so far, or the failure that ended them.
    samples: Result<Vec<Sample>>,
}

impl<'a> Lane<'a> {
    fn new(stage: &Stage, entry: &'a Entry, row: &Row, running: Result<Running>) -> Self {
        let (running, samples) = match running {
            Ok(mut running) => {
                let ready = running.prepare(stage, row);
                (Some(running), ready.map(|()| Vec::new()))
            }
            Err(error) => (None, Err(error)),
        };
        let mut lane = Self { entry, running, samples };
        lane.drop_if_failed();
        lane
    }

    fn time(&mut self, stage: &Stage, row: &Row) {
        let (Some(running), Ok(samples)) = (&mut self.running, &mut self.samples) else { return };
        match running.sample(stage, row, stage.options.seconds) {
            Ok(sample) => {
                eprintln!("{}: {}: {:.0} requests/s", row.name, self.entry, sample.rate);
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

impl Running {
    fn start(stage: &Stage, entry: &Entry, row: &Row) -> Result<Self> {
        let mut first_replies = Vec::new();
        let mut start = || {
            let instance = Instance::start(stage, entry, row.setup)?;
            first_replies.push(instance.first_reply.as_secs_f64() * 1e3);
            Result::Ok(instance)
        };
        if row.gives_footprint() {
            for _ in 1..stage.options.rounds {
                start()?;
            }
        }
        let instance = start()?;
        Ok(Self {
            entry: entry.clone(),
            instance,
            first_reply_ms: median(first_replies),
            warm: false,
        })
    }

    fn prepare(&mut self, stage: &Stage, row: &Row) -> Result<()> {
        for load in row.loads() {
            load::verify(stage, &self.instance.url(load), load)?;
        }
        let warmup = u32::from(stage.options.warmup);
        let seconds = match (self.entry.server.is_jvm(), self.warm) {
            (true, false) => 2 * warmup,
            (true, true) => warmup,
            (false, _) => warmup.min(1),
        };
        if seconds > 0 {
            eprintln!("{}: {}: warming for {seconds} s", row.name, self.entry);
            self.drive(stage, row, seconds)?;
        }
        self.warm = true;
        Ok(())
    }

    fn sample(&mut self, stage: &Stage, row: &Row, seconds: u32) -> Result<Sample> {
        let before = self.instance.process.usage()?;
        let (main, beside) = self.drive(stage, row, seconds)?;
        let after = self.instance.process.usage()?;
        if main.successes == 0 {
            let what = format!("served nothing in {seconds} s, with {} errors", main.errors);
            return Err(self.instance.process.failure(&what));
        }
        let rate = |totals: &Totals| totals.successes as f64 / totals.seconds;
        let cpu_us = (after.cpu_seconds - before.cpu_seconds) * 1e6 / main.successes as f64;
        Ok(Sample {
            rate: rate(&main),
            p99_ms: main.p99_ms,
            // The CPU time of two loads cannot be told apart.
            cpu_us: beside.is_none().then_some(cpu_us),
            resident_mib: after.resident_mib,
            errors: main.errors + beside.as_ref().map_or(0, |totals| totals.errors),
            beside_rate: beside.as_ref().map(rate),
        })
    }

    fn drive(
        &mut self,
        stage: &Stage,
        row: &Row,
        seconds: u32,
    ) -> Result<(Totals, Option<Totals>)> {
        let start = |load| Client::start(stage, &self.instance.url(load), load, seconds);
        let beside = row.beside.as_ref().map(start).transpose()?;
        let main = start(&row.load)?.finish();
        let beside = beside.map(Client::finish).transpose();
        // A server's death explains more than the client's complaint does.
        self.instance.process.check_alive()?;
        Ok((main?, beside?))
    }
}
