//! What the deployer waits for: a start, room in the process, and a drain.
//!
//! Whatever runs app code goes to a thread of its own. Each task ends in an [`Event`].

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::AppName;
use super::version::{StartError, Starter, Version};
use crate::apps::WebApp;
use crate::apps::native::{self, Activity};

/// `None` if there was nothing to start.
pub(super) type Started = Result<Option<Version>, StartError>;

/// The end of something that was under way.
pub(super) enum Event {
    Started(AppName, Box<Started>),
    MovedIn(AppName, Box<Started>),
    /// This staged version can leave its child.
    HasRoom(AppName, Weak<WebApp>),
    /// An app that found the disk full is due to be tried again.
    Retry(AppName),
    /// A version has been cut off at `drain_timeout`. A handler of it may still hang.
    Aborted(Arc<WebApp>),
    Stopped(Arc<WebApp>),
}

/// A start that overruns is abandoned. Its own thread stops the version, should it ever finish.
pub(super) async fn start(starter: Starter, event: fn(AppName, Box<Started>) -> Event) -> Event {
    let (name, limit) = (starter.name.clone(), starter.config.start_timeout);
    let started = match timeout(limit, on_thread("deploy-start", || starter.start())).await {
        Ok(Ok(started)) => started,
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(format!("it did not start within {limit:?} (deploy.start_timeout)").into()),
    };
    event(name, Box::new(started))
}

/// Waits until no code of an earlier build can run in this process, or `staged` has gone.
pub(super) async fn await_room(name: AppName, staged: Weak<WebApp>) -> Event {
    const LONGEST_PAUSE: Duration = Duration::from_secs(1);
    let (mut pause, mut has_warned) = (Duration::from_millis(5), false);
    let mut last = None;
    while staged.strong_count() > 0 {
        let obstacle = match native::activity_of(&name.to_string()) {
            _ if !native::has_room() => Some("the server has no room for another library"),
            Some(Activity::Threads) => Some("an earlier build has left threads running"),
            Some(Activity::Destructors) => Some("an earlier build has values on a busy thread"),
            Some(Activity::Instance) => None,
            None => break,
        };
        let is_lasting =
            std::mem::replace(&mut last, obstacle) == obstacle && pause == LONGEST_PAUSE;
        if let Some(obstacle) = obstacle.filter(|_| is_lasting && !has_warned) {
            tracing::warn!("{name} stays in a child process, where it is slower: {obstacle}");
            has_warned = true;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Event::HasRoom(name, staged)
}

/// Stops a version when its last request has ended, or cuts it off at `limit`.
pub(super) async fn drain(app: Arc<WebApp>, limit: Duration) -> Event {
    let is_drained = timeout(limit, app.drained()).await.is_ok();
    if !is_drained {
        tracing::warn!(
            "an old version of {} is still in use after {limit:?} (deploy.drain_timeout), and is \
             being stopped",
            app.name()
        );
    }
    let step = if is_drained { WebApp::stop } else { WebApp::abort };
    let stopped = app.clone();
    if let Err(error) = on_thread("deploy-stop", move || step(&stopped)).await {
        tracing::error!("stopping {}: {error}", app.name());
        step(&app);
    }
    if is_drained { Event::Stopped(app) } else { Event::Aborted(app) }
}

/// Not on tokio's blocking pool, whose threads are inside a runtime that app code would see.
async fn on_thread<T: Send + 'static>(
    name: &str,
    job: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = oneshot::channel();
    let thread = thread::Builder::new().name(name.into());
    thread
        .spawn(move || _ = sender.send(job()))
        .map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))?;
    result.await.map_err(|_| io::Error::other("it panicked"))
}
