//! One run of a row against one server, in the way that the row's `Method` says.

use std::thread;
use std::time::{Duration, Instant};

use crate::instance::Instance;
use crate::load::{self, Client};
use crate::paced::{Connections, Reply};
use crate::report::{Sample, percentile_ms};
use crate::rig::process::check_interrupt;
use crate::rows::{Load, Method, Row};
use crate::stage::Stage;
use crate::{Result, websocket};

/// A process with fewer threads than this has an idle pool, whatever else it runs.
const THREADS_AT_REST: u32 = 80;
const REST_LIMIT: Duration = Duration::from_secs(20);
/// Long enough for a server to have accepted every connection.
const SETTLING: Duration = Duration::from_millis(200);
/// Slow enough that idle connections' requests start no threads.
const TRICKLE: Duration = Duration::from_micros(300);

/// Checks that the server gives the right reply.
pub fn verify(stage: &Stage, instance: &Instance, row: &Row) -> Result<()> {
    match row.method {
        Method::WebSocket => websocket::echo(instance.port(), &row.load, Duration::ZERO).map(drop),
        _ => row.loads().try_for_each(|load| load::verify(stage, instance, load)),
    }
}

pub fn warm(stage: &Stage, instance: &Instance, row: &Row, seconds: u32) -> Result<()> {
    match row.method {
        Method::WebSocket => sample(stage, instance, row, seconds).map(drop),
        // At full speed, which compiles a JVM's code soonest.
        _ => closed_loop(stage, instance, row, seconds).map(drop),
    }
}

pub fn sample(stage: &Stage, instance: &Instance, row: &Row, seconds: u32) -> Result<Sample> {
    let (port, load) = (instance.port(), &row.load);
    let length = Duration::from_secs(seconds.into());
    let mut sample = match row.method {
        Method::Burst => burst(instance, load)?,
        Method::Idle => return idle(instance, load),
        Method::ClosedLoop => with_cpu(instance, || closed_loop(stage, instance, row, seconds))?,
        Method::OpenLoop { rate } => {
            let connections = Connections::open(port, load.connections)?;
            thread::sleep(SETTLING);
            with_cpu(instance, || {
                let interval = Duration::from_secs(1) / rate;
                Ok(of_replies(&connections.get(
                    &load.route.target(),
                    "",
                    rate * seconds,
                    interval,
                )?))
            })?
        }
        Method::WebSocket => with_cpu(instance, || {
            let mut times = websocket::echo(port, load, length)?;
            Ok(Sample {
                successes: times.len() as u64,
                rate: Some(times.len() as f64 / length.as_secs_f64()),
                p99_ms: percentile_ms(&mut times, 99.0),
                ..Sample::default()
            })
        })?,
    };
    if sample.successes == 0 {
        return Err(instance
            .process
            .failure(&format!("served nothing, with {} errors", sample.errors)));
    }
    sample.resident_mib = instance.process.usage()?.resident_mib;
    Ok(sample)
}

fn with_cpu(instance: &Instance, run: impl FnOnce() -> Result<Sample>) -> Result<Sample> {
    let before = instance.process.usage()?.cpu_seconds;
    let sample = run()?;
    let cpu_us = (instance.process.usage()?.cpu_seconds - before) * 1e6 / sample.successes as f64;
    // The CPU time of two loads cannot be told apart.
    Ok(Sample { cpu_us: sample.beside_rate.is_none().then_some(cpu_us), ..sample })
}

fn closed_loop(stage: &Stage, instance: &Instance, row: &Row, seconds: u32) -> Result<Sample> {
    let start = |load| Client::start(stage, instance, load, seconds);
    let beside = row.beside.as_ref().map(start).transpose()?;
    let main = start(&row.load)?.finish()?;
    let beside = beside.map(Client::finish).transpose()?;
    Ok(Sample {
        successes: main.successes,
        rate: Some(main.rate()),
        p99_ms: main.p99_ms,
        errors: main.errors + beside.as_ref().map_or(0, |totals| totals.errors),
        beside_rate: beside.map(|totals| totals.rate()),
        ..Sample::default()
    })
}

/// The server is warm, but its pool has shrunk: this setup retires idle threads at once.
fn burst(instance: &Instance, load: &Load) -> Result<Sample> {
    let waiting = Instant::now();
    while instance.process.usage()?.threads >= THREADS_AT_REST {
        check_interrupt()?;
        if waiting.elapsed() > REST_LIMIT {
            return Err("its pool does not shrink, so it has no cold burst".into());
        }
        thread::sleep(SETTLING);
    }
    let connections = Connections::open(instance.port(), load.connections)?;
    thread::sleep(SETTLING);
    let replies = connections.get(&load.route.target(), "", load.connections, Duration::ZERO)?;
    let last = replies.iter().map(|reply| reply.latency).max();
    let last_reply_ms = last.map(|last| last.as_secs_f64() * 1e3);
    Ok(Sample { last_reply_ms, p999_ms: None, ..of_replies(&replies) })
}

/// How much a new server grows for connections that have each made one request.
fn idle(instance: &Instance, load: &Load) -> Result<Sample> {
    let before = instance.process.usage()?.resident_mib;
    let connections = Connections::open(instance.port(), load.connections)?;
    let replies = connections.get(&load.route.target(), "", load.connections, TRICKLE)?;
    thread::sleep(SETTLING);
    let resident_mib = instance.process.usage()?.resident_mib;
    let kib_each = Some((resident_mib - before) * 1024.0 / f64::from(load.connections));
    Ok(Sample { resident_mib, kib_each, p99_ms: None, p999_ms: None, ..of_replies(&replies) })
}

fn of_replies(replies: &[Reply]) -> Sample {
    let successes = replies.iter().filter(|reply| reply.is_success);
    let mut times: Vec<Duration> = successes.map(|reply| reply.latency).collect();
    Sample {
        successes: times.len() as u64,
        errors: (replies.len() - times.len()) as u64,
        p99_ms: percentile_ms(&mut times, 99.0),
        p999_ms: percentile_ms(&mut times, 99.9),
        ..Sample::default()
    }
}
