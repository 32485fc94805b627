//! The kinds of executor by name: the eight built in, and any that a program registers.

mod adaptive;
mod cached;
mod eager;
mod fixed;
mod jdk;
mod jetty;
mod limited;
mod tomcat;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::settings::MOST_THREADS;
use super::{Options, Policy, Queue, Settings, SettingsError};

/// The values that a kind takes for the keys left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Defaults {
    /// Lowered to `max_threads` if that is set below it.
    pub min_threads: usize,
    /// Raised to `min_threads` if that is set above it.
    pub max_threads: usize,
    /// How many tasks may wait for a thread.
    pub queue: Queue,
}

impl Default for Defaults {
    fn default() -> Self {
        Self { min_threads: 10, max_threads: 200, queue: Queue::Bounded(1024) }
    }
}

/// A named set of rules. Two kinds are equal if their names are.
#[derive(Clone)]
pub struct Kind {
    name: Arc<str>,
    defaults: Defaults,
    policy: Arc<dyn Fn() -> Box<dyn Policy> + Send + Sync>,
    /// Whether a governor limits how many tasks run at once.
    pub(super) is_governed: bool,
}

impl Kind {
    fn new<P: Policy + 'static>(
        name: &str,
        defaults: Defaults,
        policy: impl Fn() -> P + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.to_lowercase().into(),
            defaults,
            policy: Arc::new(move || Box::new(policy())),
            is_governed: false,
        }
    }

    /// The name that selects it, in lower case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Completes `options` with this kind's defaults, and validates the result.
    pub fn settings(&self, options: &Options) -> Result<Settings, SettingsError> {
        let defaults = self.defaults;
        let at_least = options.min_threads.unwrap_or(0).min(MOST_THREADS);
        let max_threads = options.max_threads.unwrap_or(defaults.max_threads.max(at_least));
        let mut settings = Settings {
            kind: self.clone(),
            min_threads: options.min_threads.unwrap_or(defaults.min_threads.min(max_threads)),
            max_threads,
            queue: options.queue.unwrap_or(defaults.queue),
            idle_timeout: options.idle_timeout.unwrap_or(Duration::from_secs(60)),
            queue_timeout: options.queue_timeout.unwrap_or(Duration::from_secs(30)),
            core_timeout: false,
            reserved_threads: 0,
            max_evict_count: 1,
            // An idle pool of one thread is not low on threads.
            low_threads_threshold: options
                .low_threads_threshold
                .unwrap_or(usize::from(max_threads > 1)),
        };
        self.policy().configure(&mut settings, options);
        settings.validate()?;
        Ok(settings)
    }

    pub(super) fn policy(&self) -> Box<dyn Policy> {
        (self.policy)()
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kind {}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).finish()
    }
}

/// The kinds that a name can select. The default holds those built in.
#[derive(Clone, Debug)]
pub struct Kinds(Vec<Kind>);

impl Kinds {
    /// Adds a kind, in place of any with the same name. `policy` is called for each executor.
    ///
    /// ```
    /// use quaycat::executor::{Admission, Defaults, Kinds, Load, Policy};
    ///
    /// /// Adds a thread once there are four tasks for each.
    /// struct Patient;
    ///
    /// impl Policy for Patient {
    ///     fn admit(&mut self, load: &Load) -> Admission {
    ///         if load.can_grow() && (load.submitted >= 4 * load.threads || !load.has_room()) {
    ///             Admission::Grow
    ///         } else {
    ///             Admission::Enqueue
    ///         }
    ///     }
    /// }
    ///
    /// let mut kinds = Kinds::default();
    /// kinds.register("patient", Defaults::default(), || Patient);
    /// assert!(kinds.get("Patient").is_some());
    /// ```
    pub fn register<P: Policy + 'static>(
        &mut self,
        name: &str,
        defaults: Defaults,
        policy: impl Fn() -> P + Send + Sync + 'static,
    ) -> &mut Self {
        let kind = Kind::new(name, defaults, policy);
        self.0.retain(|known| *known != kind);
        self.0.push(kind);
        self
    }

    /// The kind with this name, ignoring case.
    pub fn get(&self, name: &str) -> Option<Kind> {
        let name = name.to_lowercase();
        self.0.iter().find(|kind| kind.name() == name).cloned()
    }

    /// Every name, in the order of registration.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(Kind::name).collect()
    }
}

impl Default for Kinds {
    fn default() -> Self {
        let mut kinds = Self(Vec::new());
        kinds
            .register("tomcat", Defaults::default(), tomcat::StandardThreadExecutor::default)
            .register("jetty", jetty::DEFAULTS, jetty::QueuedThreadPool::default)
            .register("jdk", Defaults::default(), || jdk::ThreadPoolExecutor)
            .register("fixed", fixed::DEFAULTS, || fixed::FixedThreadPool)
            .register("cached", cached::DEFAULTS, || cached::CachedThreadPool)
            .register("limited", limited::DEFAULTS, || limited::LimitedThreadPool)
            .register("eager", eager::DEFAULTS, || eager::EagerThreadPool);
        let adaptive = Kind::new("adaptive", adaptive::DEFAULTS, || adaptive::Adaptive);
        kinds.0.push(Kind { is_governed: true, ..adaptive });
        kinds
    }
}
