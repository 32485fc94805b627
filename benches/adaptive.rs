//! The `adaptive` executor beside hand-tuned `fixed` ones, with no HTTP.
//!
//! `cargo bench --bench adaptive` prints Markdown tables. A further word runs one part: `computing`,
//! `blocking`, `database`, `shifting`, `overload` or `burst`.

use std::error::Error;
use std::hint::black_box;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use quaycat::executor::{Executor, Kinds, Options, Outcome, Queue, Task};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CLIENTS: usize = 256;
const WARM_UP: Duration = Duration::from_millis(250);
const MEASURED: Duration = Duration::from_millis(600);
const ROUNDS: usize = 5;
const CONNECTIONS: usize = 10;

/// What a handler does, given the number of its request.
#[derive(Clone, Copy)]
struct Workload(&'static str, fn(u64));

const TINY: Workload = Workload("1 µs of CPU", |_| compute(1));
const CPU: Workload = Workload("1 ms of CPU", |_| compute(1000));
const SHORT: Workload = Workload("1 ms blocked", |_| block(1));
const LONG: Workload = Workload("20 ms blocked", |_| block(20));
const MIXED: Workload = Workload("1 in 4 computes for 2 ms, the rest block for 20", |number| {
    // Scrambled, so that shedding cannot fall into step with it.
    if number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 62 == 0 { compute(2000) } else { block(20) }
});
const DATABASE: Workload = Workload("5 ms on one of 10 connections", |_| query(5));

fn block(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

/// A fixed amount of work, which takes longer on a shared core.
fn compute(microseconds: u64) {
    fn shuffle(rounds: u64) {
        (0..rounds).fold(1_u64, |x, _| black_box((x ^ (x << 13)).rotate_left(7)));
    }
    static ROUNDS_PER_MICROSECOND: LazyLock<u64> = LazyLock::new(|| {
        let time = |_| {
            let start = Instant::now();
            shuffle(1_000_000);
            start.elapsed().as_micros() as u64
        };
        1_000_000 / (0..20).map(time).fold(u64::MAX, u64::min).max(1)
    });
    shuffle(microseconds * *ROUNDS_PER_MICROSECOND);
}

fn query(milliseconds: u64) {
    static FREE: Mutex<usize> = Mutex::new(CONNECTIONS);
    static RETURNED: Condvar = Condvar::new();
    *RETURNED.wait_while(FREE.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
    block(milliseconds);
    *FREE.lock().unwrap() += 1;
    RETURNED.notify_one();
}

struct Request {
    work: Workload,
    number: u64,
    sent: Instant,
    replies: Sender<Reply>,
}

struct Reply {
    sent: Instant,
    took: Duration,
    is_served: bool,
}

impl Request {
    fn reply(&self, is_served: bool) {
        _ = self.replies.send(Reply { sent: self.sent, took: self.sent.elapsed(), is_served });
    }
}

impl Task for Request {
    fn run(&self) {
        (self.work.1)(self.number);
    }

    fn finish(&self, outcome: Outcome) {
        self.reply(outcome == Outcome::Completed);
    }

    fn describe(&self) -> String {
        self.work.0.to_owned()
    }
}

/// A new executor, and one thread's requests to it.
struct Driver {
    executor: Executor,
    sender: Sender<Reply>,
    replies: Receiver<Reply>,
    sent: u64,
    in_flight: usize,
}

impl Driver {
    fn start(kind: &str, options: &Options) -> Result<Self> {
        let settings = Kinds::default().get(kind).ok_or("no such kind")?.settings(options)?;
        let (executor, (sender, replies)) = (Executor::start(kind, settings)?, mpsc::channel());
        Ok(Self { executor, sender, replies, sent: 0, in_flight: 0 })
    }

    fn adaptive() -> Result<Self> {
        Self::start("adaptive", &Options::default())
    }

    fn fixed(threads: usize) -> Result<Self> {
        let (max_threads, queue) = (Some(threads), Some(Queue::Unbounded));
        Self::start("fixed", &Options { max_threads, queue, ..Options::default() })
    }

    /// Submits a batch with one wake, as an I/O thread does.
    fn send(&mut self, work: Workload, count: usize) {
        let sent = Instant::now();
        for _ in 0..count {
            let replies = self.sender.clone();
            let request = Arc::new(Request { work, number: self.sent, sent, replies });
            if self.executor.submit_unwoken(request.clone()).is_err() {
                request.reply(false);
            }
            self.sent += 1;
        }
        self.in_flight += count;
        self.executor.wake();
    }

    /// Keeps `clients` requests in flight. Gives the completions a second.
    fn closed_loop(&mut self, work: Workload, clients: usize, time: Duration) -> Result<f64> {
        let (start, before) = (Instant::now(), self.executor.stats().completed);
        while start.elapsed() < time {
            self.send(work, clients - self.in_flight);
            self.replies.recv()?;
            self.in_flight -= 1 + self.replies.try_iter().count();
        }
        Ok((self.executor.stats().completed - before) as f64 / start.elapsed().as_secs_f64())
    }

    fn steady_rate(&mut self, work: Workload, clients: usize) -> Result<f64> {
        self.closed_loop(work, clients, WARM_UP)?;
        self.closed_loop(work, clients, MEASURED)
    }

    /// Sends `rate` requests a second, whatever becomes of them.
    fn open_loop(&mut self, work: Workload, rate: f64, time: Duration) {
        let (start, before) = (Instant::now(), self.sent);
        while start.elapsed() < time {
            let due = before + (rate * start.elapsed().as_secs_f64()) as u64;
            self.send(work, (due - self.sent) as usize);
            block(1);
        }
    }

    fn drain(&mut self) -> Vec<Reply> {
        self.replies.iter().take(std::mem::take(&mut self.in_flight)).collect()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // The first call throws the queue away.
        self.executor.shutdown(Duration::ZERO);
        self.executor.shutdown(Duration::from_secs(10));
    }
}

fn header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn percentile_ms<'a>(replies: impl Iterator<Item = &'a Reply>, share: f64) -> f64 {
    let mut times: Vec<_> = replies.map(|reply| reply.took).collect();
    times.sort();
    let place = (times.len().saturating_sub(1) as f64 * share) as usize;
    times.get(place).map_or(0.0, |time| time.as_secs_f64() * 1e3)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn computing(cores: usize) -> Result<()> {
    steady(&[
        (TINY, CLIENTS, &[cores, 4 * cores, 64]),
        (CPU, CLIENTS, &[cores, 4 * cores, 256]),
        (MIXED, CLIENTS, &[64, 128, 256]),
    ])
}

fn blocking(_: usize) -> Result<()> {
    steady(&[
        (SHORT, 64, &[32, 64]),
        (SHORT, CLIENTS, &[128, 256]),
        (SHORT, 1000, &[256, 512, 1000]),
        (LONG, 1000, &[512, 1000]),
    ])
}

fn database(_: usize) -> Result<()> {
    steady(&[(DATABASE, 64, &[10, 16, 64]), (DATABASE, 1000, &[10, 16, 256])])
}

/// Each case is a handler, a number of clients and the `fixed` sizes to try. Rounds are
/// interleaved, so that a slow spell of the machine falls on every pool.
fn steady(cases: &[(Workload, usize, &[usize])]) -> Result<()> {
    let columns = ["Handler", "Clients", "`fixed`, threads: tasks/s", "`adaptive`", "Of the best"];
    header(&[&columns[..], &["Running at the end", "Most threads", "Shed"]].concat());
    for &(work, clients, sizes) in cases {
        let (mut fixed, mut adaptive) = (vec![Vec::new(); sizes.len()], Vec::new());
        let (mut running, mut most, mut shed) = (0, 0, 0);
        for _ in 0..ROUNDS {
            for (threads, rates) in sizes.iter().zip(&mut fixed) {
                rates.push(Driver::fixed(*threads)?.steady_rate(work, clients)?);
            }
            let mut driver = Driver::adaptive()?;
            adaptive.push(driver.steady_rate(work, clients)?);
            driver.send(work, clients - driver.in_flight);
            let stats = driver.executor.stats();
            (running, most) = (stats.active.max(running), stats.largest.max(most));
            shed += stats.rejected;
        }
        let (fixed, rate) = (fixed.into_iter().map(median), median(adaptive));
        let share = 100.0 * rate / fixed.clone().fold(0.0, f64::max);
        let sweep = sizes.iter().zip(fixed).map(|(threads, rate)| format!("{threads}: {rate:.0}"));
        let sweep = sweep.collect::<Vec<_>>().join(", ");
        println!(
            "| {} | {clients} | {sweep} | {rate:.0} | {share:.0}% | {running} | {most} | {shed} |",
            work.0
        );
    }
    Ok(())
}

/// One pool meets each workload in turn, with no pause and no warm-up.
fn shifting(cores: usize) -> Result<()> {
    let phases = [CPU, LONG, DATABASE, SHORT, MIXED, CPU];
    let run = |mut driver: Driver| -> Result<Vec<(f64, usize)>> {
        let phase = |work| {
            let rate = driver.closed_loop(work, CLIENTS, Duration::from_millis(1500))?;
            Ok((rate, driver.executor.stats().active))
        };
        phases.into_iter().map(phase).collect()
    };
    let sizes = [cores, 64, CLIENTS];
    let fixed = sizes.iter().map(|size| run(Driver::fixed(*size)?)).collect::<Result<Vec<_>>>()?;
    let adaptive = run(Driver::adaptive()?)?;
    let sweep = format!("`fixed` with {sizes:?} threads");
    header(&["Then, for 1.5 s", &sweep, "`adaptive`", "Of the best", "Running at the end"]);
    for (phase, (work, (rate, running))) in phases.iter().zip(adaptive).enumerate() {
        let rates = fixed.iter().map(|run| run[phase].0);
        let share = 100.0 * rate / rates.clone().fold(0.0, f64::max);
        let rates = rates.map(|rate| format!("{rate:.0}")).collect::<Vec<_>>().join(", ");
        println!("| {} | {rates} | {rate:.0} | {share:.0}% | {running} |", work.0);
    }
    Ok(())
}

/// Three times the peak for four seconds, then half of it.
fn overload(cores: usize) -> Result<()> {
    let columns = ["Handler, at 3 times its peak", "Goodput", "First refusal", "Served p50, p99"];
    header(&[&columns[..], &["Refused p50, p99", "Recovery", "Most threads"]].concat());
    for (work, threads) in [(CPU, cores), (MIXED, 128), (DATABASE, 16)] {
        let peak = Driver::fixed(threads)?.steady_rate(work, CLIENTS)?;
        let (mut driver, start) = (Driver::adaptive()?, Instant::now());
        driver.open_loop(work, 3.0 * peak, Duration::from_secs(4));
        let (end, completed) = (Instant::now(), driver.executor.stats().completed);
        driver.open_loop(work, peak / 2.0, Duration::from_millis(1500));
        let replies = driver.drain();

        let goodput = 100.0 * completed as f64 / (end - start).as_secs_f64() / peak;
        let refusals = replies.iter().filter(|reply| !reply.is_served);
        let first = refusals.map(|reply| reply.sent + reply.took - start).min();
        let [served, refused] = [true, false].map(|is_served| {
            let during = replies.iter().filter(|r| r.sent < end && r.is_served == is_served);
            let [p50, p99] = [0.5, 0.99].map(|share| percentile_ms(during.clone(), share));
            format!("{p50:.0}, {p99:.0} ms")
        });
        // Until the last request that was refused, or that took over 50 ms.
        let troubled = replies.iter().filter(|r| !r.is_served || r.took.as_millis() > 50);
        let recovery = troubled.map(|reply| reply.sent - end).max().unwrap_or_default();
        println!(
            "| {} | {goodput:.0}% | {} | {served} | {refused} | {} ms | {} |",
            work.0,
            first.map_or("none".to_owned(), |first| format!("{} ms", first.as_millis())),
            recovery.as_millis(),
            driver.executor.stats().largest,
        );
    }
    Ok(())
}

/// 500 requests at once at a new pool: the median of five, until the last reply.
fn burst(cores: usize) -> Result<()> {
    header(&["500 at once", "`fixed`, threads: ms", "`adaptive`, ms", "Most threads", "Shed"]);
    for (work, threads) in [(LONG, 500), (SHORT, 64), (CPU, cores), (DATABASE, 16)] {
        let time = |start: &dyn Fn() -> Result<Driver>| -> Result<(f64, usize, u64)> {
            let (mut times, mut most, mut shed) = (Vec::new(), 0, 0);
            for _ in 0..5 {
                let mut driver = start()?;
                driver.send(work, 500);
                times.push(percentile_ms(driver.drain().iter(), 1.0));
                let stats = driver.executor.stats();
                (most, shed) = (stats.largest.max(most), stats.rejected + shed);
            }
            Ok((median(times), most, shed))
        };
        let (fixed, ..) = time(&|| Driver::fixed(threads))?;
        let (adaptive, most, shed) = time(&Driver::adaptive)?;
        println!("| {} | {threads}: {fixed:.0} | {adaptive:.0} | {most} | {shed} |", work.0);
    }
    Ok(())
}

fn main() -> Result<()> {
    let cores = thread::available_parallelism()?.get();
    let chosen: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    // Calibrates while nothing else runs.
    compute(1);
    let parts = [
        ("computing", computing as fn(usize) -> Result<()>),
        ("blocking", blocking),
        ("database", database),
        ("shifting", shifting),
        ("overload", overload),
        ("burst", burst),
    ];
    for (name, part) in parts {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            part(cores)?;
        }
    }
    Ok(())
}
