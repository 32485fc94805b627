//! A pool and its machine in simulated time, under the real governor.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use crate::governor::{AgeGroup, Governor, OLD, PROBED_THREADS, Sample};

/// Every time here is in milliseconds, and each step of the simulation takes one.
pub type Ms = u32;

pub const MAX_THREADS: usize = 2048;

/// What a task does: computes, then blocks, perhaps on one of the pool's connections.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub computes: f64,
    pub blocks: Ms,
    pub needs_connection: bool,
}

pub type Workload = fn(&mut Rng) -> Work;

#[derive(Clone, Copy)]
pub enum Arrivals {
    /// Each sends again as soon as it is answered or refused.
    Clients(usize),
    PerSecond(f64),
}

#[derive(Default)]
struct Task {
    left: Work,
    admitted: Ms,
    started: Ms,
    has_connection: bool,
    cpu_since_sample: f64,
}

#[derive(Default)]
pub struct Results {
    pub rate: f64,
    pub shed: usize,
    pub mean_running: f64,
    pub most_running: usize,
    /// Of the tasks that started, in ascending order.
    waits: Vec<Ms>,
}

impl Results {
    pub fn wait(&self, share: f64) -> Ms {
        self.waits[((self.waits.len() - 1) as f64 * share) as usize]
    }
}

pub struct Simulator {
    pub connections: usize,
    /// The share of the cores that other programs leave.
    pub cpu_share: f64,
    cores: usize,
    governor: Governor,
    random: Rng,
    now: Ms,
    queue: VecDeque<Task>,
    running: Vec<Task>,
    sample: Sample,
    is_rising: bool,
    results: Results,
}

impl Simulator {
    pub fn new(cores: usize, seed: u64) -> Self {
        Self {
            connections: 10,
            cpu_share: 1.0,
            cores,
            governor: Governor::new(cores),
            random: Rng::with_seed(seed),
            now: 0,
            queue: VecDeque::new(),
            running: Vec::new(),
            sample: Sample::default(),
            is_rising: true,
            results: Results::default(),
        }
    }

    pub fn offer(&mut self, workload: Workload, count: usize) {
        for _ in 0..count {
            self.sample.offered += 1;
            if self.governor.limit().max_queued.is_some_and(|most| self.queue.len() >= most) {
                self.results.shed += 1;
            } else {
                let left = workload(&mut self.random);
                self.queue.push_back(Task { left, admitted: self.now, ..Task::default() });
            }
        }
    }

    pub fn run(&mut self, workload: Workload, arrivals: Arrivals, time: Ms) -> Results {
        for _ in 0..time {
            let count = match arrivals {
                Arrivals::Clients(all) => all.saturating_sub(self.queue.len() + self.running.len()),
                Arrivals::PerSecond(rate) => {
                    let mean = rate / 1000.0;
                    (2.0 * mean * self.random.f64() + self.random.f64()) as usize
                }
            };
            self.offer(workload, count);
            self.start_tasks();
            self.sample_if_due();
            self.results.mean_running += self.running.len() as f64 / f64::from(time);
            self.results.most_running = self.results.most_running.max(self.running.len());
            let completed = self.advance();
            self.sample.completed += completed as u64;
            self.results.rate += completed as f64 * 1000.0 / f64::from(time);
        }
        self.results.waits.sort();
        std::mem::take(&mut self.results)
    }

    fn start_tasks(&mut self) {
        while self.running.len() < self.governor.limit().max_running.min(MAX_THREADS)
            && let Some(task) = self.queue.pop_front()
        {
            self.results.waits.push(self.now - task.admitted);
            self.running.push(Task { started: self.now, ..task });
        }
    }

    /// One step, with the cores shared equally. Gives the number of tasks that ended.
    fn advance(&mut self) -> usize {
        let computing = self.running.iter().filter(|task| task.left.computes > 0.0).count();
        let slice = (self.cpu_share * self.cores as f64 / computing as f64).min(1.0);
        let mut in_use = self.running.iter().filter(|task| task.has_connection).count();
        let before = self.running.len();
        self.running.retain_mut(|task| {
            if task.left.computes > 0.0 {
                task.left.computes -= slice;
                task.cpu_since_sample += slice;
            } else {
                if task.left.needs_connection && in_use < self.connections {
                    (task.left.needs_connection, task.has_connection) = (false, true);
                    in_use += 1;
                }
                task.left.blocks -= Ms::from(!task.left.needs_connection);
            }
            task.left.computes > 0.0 || task.left.blocks > 0
        });
        self.now += 1;
        self.sample.elapsed += Duration::from_millis(1);
        before - self.running.len()
    }

    fn sample_if_due(&mut self) {
        if self.sample.elapsed < Duration::from_millis(if self.is_rising { 1 } else { 4 }) {
            return;
        }
        let age = |task: &Task| Duration::from_millis((self.now - task.started).into());
        let (old, young): (Vec<_>, _) = self.running.iter().partition(|task| age(task) >= OLD);
        // As noisy as the pool's own estimates.
        let [old, young] = [old, young].map(|group| {
            let panel = self.random.choose_multiple(&group, PROBED_THREADS);
            let scale = group.len() as f64 / panel.len().max(1) as f64;
            let blocked = panel.iter().filter(|task| task.left.computes <= 0.0).count();
            let cpu_ms: f64 = panel.iter().map(|task| task.cpu_since_sample).sum();
            let cpu = scale * cpu_ms / self.sample.elapsed.as_millis() as f64;
            AgeGroup { blocked: scale * blocked as f64, cpu }
        });
        let sample = Sample {
            waiting: self.queue.len(),
            ages: self.running.iter().map(age).collect(),
            young,
            old,
            ..std::mem::take(&mut self.sample)
        };
        self.running.iter_mut().for_each(|task| task.cpu_since_sample = 0.0);

        let before = self.governor.limit().max_running;
        self.governor.observe(&sample);
        let limit = self.governor.limit();
        self.is_rising = limit.max_running > before && sample.waiting > 0;
        let surplus = self.queue.len().saturating_sub(limit.max_queued.unwrap_or(usize::MAX));
        self.results.shed += self.queue.drain(..surplus).count();
    }
}
