//! The kinds of executor by name: the eight built in, and any that a program registers.

mod dubbo;
mod jdk;
mod jetty;
mod tomcat;

use super::{Admission, Defaults, Kind, Load, Policy, Queue};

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
        let defaults = |min_threads, max_threads, queue| Defaults {
            min_threads,
            max_threads,
            queue: Queue::Bounded(queue),
        };
        let mut kinds = Self(Vec::new());
        kinds
            .register("tomcat", Defaults::default(), tomcat::StandardThreadExecutor::default)
            .register("jetty", defaults(8, 200, 1024), jetty::QueuedThreadPool::default)
            .register("jdk", Defaults::default(), || jdk::ThreadPoolExecutor)
            .register("fixed", defaults(200, 200, 0), || dubbo::FixedThreadPool)
            .register("cached", defaults(0, 2048, 0), || dubbo::CachedThreadPool { shrinks: true })
            .register("limited", defaults(0, 200, 0), || dubbo::CachedThreadPool { shrinks: false })
            .register("eager", defaults(0, 2048, 1024), || dubbo::EagerThreadPool);
        let mut adaptive = Kind::new("adaptive", defaults(1, 2048, 8192), || Adaptive);
        adaptive.is_governed = true;
        kinds.0.push(adaptive);
        kinds
    }
}

/// An idle thread, else a new one, else the queue. The pool applies the governor's limit.
struct Adaptive;

impl Policy for Adaptive {
    fn admit(&mut self, load: &Load) -> Admission {
        if load.submitted < load.threads { Admission::Enqueue } else { Admission::Grow }
    }
}
