//! Takes one connection's opening, messages and close to the app's callbacks, on its executor.
//!
//! At most one task is out at a time, which keeps the order, and it carries all that is due. A
//! task that is refused keeps its load and is offered again. When the courier is dropped, wherever
//! and for whatever reason, the closer delivers the rest, and the last task drops the callbacks.

use parking_lot::{Mutex, MutexGuard};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_tungstenite::tungstenite::Message as Received;

use super::outbox::{Outbox, register};
use crate::api::{Close, LiveCallbacks, LiveConnection, LiveSender, Message};
use crate::apps::blocking::{Runner, batch};
use crate::exchange::{Gate, Pass};
use crate::executor::{Outcome, Rejection, Task};

/// The pause before a refused task is offered again starts here, and doubles up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(256);
/// An emptied list of messages keeps room for this many.
const KEPT: usize = 16;

/// The connection's end.
pub(super) struct Courier {
    rounds: Rounds,
    /// Dropped after the close callback.
    on_finish: Option<oneshot::Sender<()>>,
}

impl Courier {
    pub fn new(
        runner: &Arc<Runner>,
        LiveConnection { limits, callbacks }: LiveConnection,
        closer: Handle,
    ) -> Self {
        let load = Load { callbacks, stage: Stage::Accepted, messages: Vec::new(), close: None };
        let state = Mutex::new(State { load: Some(load), ..State::default() });
        let outbox = Arc::new(Outbox::new(limits));
        let errand = Arc::new(Errand { runner: runner.clone(), outbox, closer, state });
        Self { rounds: Rounds::new(errand), on_finish: None }
    }

    pub fn outbox(&self) -> &Arc<Outbox> {
        &self.rounds.errand.outbox
    }

    /// Resolves once the courier has been dropped and the close callback has run. A shutdown stops
    /// the executors when the last connection has gone, so a retiring one waits for this.
    pub fn finished(&mut self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.on_finish = Some(sender);
        receiver
    }

    /// Makes the open callback due.
    pub fn open(&mut self) {
        if let Some(load) = &mut self.rounds.errand.lock().load {
            load.stage = Stage::Opening;
        }
    }

    /// Adds a text or binary message.
    pub fn push(&mut self, message: Received) {
        self.rounds.held.push(message);
    }

    /// Whether messages wait behind the task that is out.
    pub fn is_holding(&self) -> bool {
        !self.rounds.held.is_empty()
    }

    /// Sends off what is due, from an I/O thread. Ready when all of it has been delivered, but the
    /// caller is woken for that only if it `awaits_delivery`: that saves a wake-up for each message.
    pub fn poll(&mut self, cx: &mut Context<'_>, awaits_delivery: bool) -> Poll<()> {
        self.rounds.poll(cx, awaits_delivery)
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        let errand = &self.rounds.errand;
        let close = errand.outbox.conclude();
        let held = std::mem::take(&mut self.rounds.held);
        let rest = Rounds { held, is_batched: false, ..Rounds::new(errand.clone()) };
        errand.closer.spawn(rest.finish(close, self.on_finish.take()));
    }
}

/// The sending of an errand, again and again.
struct Rounds {
    errand: Arc<Errand>,
    held: Vec<Received>,
    /// Set while waiting out a pause, or for the app's allowance.
    admission: Option<BoxFuture<'static, Option<Pass>>>,
    pause: Duration,
    /// Whether it is polled on an I/O thread, which wakes an executor once for many tasks.
    is_batched: bool,
}

impl Rounds {
    fn new(errand: Arc<Errand>) -> Self {
        Self { errand, held: Vec::new(), admission: None, pause: SHORTEST_PAUSE, is_batched: true }
    }

    async fn finish(mut self, close: Close, _on_finish: Option<oneshot::Sender<()>>) {
        // A redeploy closes every connection at once. Under an allowance of their own, the close
        // callbacks leave the executor's queue to requests.
        let Runner { app, lane, .. } = &*self.errand.runner;
        let closing = lane.allowance(&format!("{app}/closing"));
        let _pass = enter(&closing.running).await;
        poll_fn(|cx| self.poll(cx, true)).await;
        if let Some(load) = &mut self.errand.lock().load {
            load.close = Some(close);
        }
        poll_fn(|cx| self.poll(cx, true)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>, awaits_delivery: bool) -> Poll<()> {
        loop {
            let mut state = self.errand.lock();
            if state.is_out {
                state.is_awaited = awaits_delivery || !self.held.is_empty();
                register(&mut state.waiter, cx);
                return Poll::Pending;
            }
            let was_refused = std::mem::take(&mut state.was_refused);
            let Some(load) = &mut state.load else {
                self.held.clear();
                return Poll::Ready(());
            };
            if load.messages.is_empty() {
                std::mem::swap(&mut load.messages, &mut self.held);
            }
            if !load.is_due() {
                self.pause = SHORTEST_PAUSE;
                return Poll::Ready(());
            }
            drop(state);
            let pass = ready!(self.poll_admission(cx, was_refused));
            self.submit(pass);
        }
    }

    /// Gives a pass of the app's allowance, if it has one.
    fn poll_admission(&mut self, cx: &mut Context<'_>, was_refused: bool) -> Poll<Option<Pass>> {
        let allowance = &self.errand.runner.allowance;
        if self.admission.is_none() && !was_refused {
            match allowance.as_ref().map(|allowance| allowance.running.try_enter()) {
                Some(None) => {}
                pass => return Poll::Ready(pass.flatten()),
            }
        }
        let admission = self.admission.get_or_insert_with(|| {
            let (allowance, pause) = (allowance.clone(), self.pause);
            self.pause = LONGEST_PAUSE.min(pause * 2);
            Box::pin(async move {
                if was_refused {
                    tokio::time::sleep(pause).await;
                }
                Some(enter(&allowance?.running).await)
            })
        });
        let pass = ready!(admission.as_mut().poll(cx));
        self.admission = None;
        Poll::Ready(pass)
    }

    fn submit(&self, pass: Option<Pass>) {
        let errand = &self.errand;
        let mut state = errand.lock();
        (state.is_out, state.pass, state.is_awaited) = (true, pass, false);
        drop(state);
        let lane = &errand.runner.lane;
        let executor = &lane.current().executor;
        match executor.submit_unwoken(errand.clone()) {
            Ok(_) if self.is_batched => batch::owe_wake(executor),
            Ok(_) => executor.wake(),
            // The executor is gone for good, and the app is still owed its callbacks.
            Err(Rejection::ShutDown) if lane.current().executor.same_as(executor) => {
                errand.outbox.retire();
                let task = errand.clone();
                let running = errand.closer.spawn_blocking(move || task.run());
                let task = errand.clone();
                errand.closer.spawn(async move {
                    task.finish(running.await.map_or(Outcome::Panicked, |()| Outcome::Completed));
                });
            }
            Err(rejection) => errand.finish(Outcome::Refused(rejection)),
        }
    }
}

/// Waits for a pass, and for a place in the line if that is full.
async fn enter(gate: &Gate) -> Pass {
    loop {
        match gate.enter().await {
            Some(pass) => return pass,
            None => tokio::time::sleep(LONGEST_PAUSE).await,
        }
    }
}

/// The one task of a connection, submitted as often as there is something to deliver.
struct Errand {
    /// Keeps this version of the app from stopping.
    runner: Arc<Runner>,
    outbox: Arc<Outbox>,
    closer: Handle,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Away while the task runs, and gone after the close.
    load: Option<Load>,
    pass: Option<Pass>,
    is_out: bool,
    was_refused: bool,
    is_awaited: bool,
    waiter: Option<Waker>,
}

struct Load {
    callbacks: Box<dyn LiveCallbacks>,
    stage: Stage,
    messages: Vec<Received>,
    close: Option<Close>,
}

#[derive(PartialEq)]
enum Stage {
    /// The client may never get the reply, and then no callback runs.
    Accepted,
    Opening,
    Open,
}

impl Load {
    fn is_due(&self) -> bool {
        self.stage == Stage::Opening || !self.messages.is_empty() || self.close.is_some()
    }
}

impl Errand {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Task for Errand {
    fn run(&self) {
        let Some(mut load) = self.lock().load.take() else { return };
        if load.stage == Stage::Opening {
            load.stage = Stage::Open;
            load.callbacks.open(self.outbox.clone());
        }
        for message in load.messages.drain(..) {
            load.callbacks.message(match &message {
                Received::Text(text) => Message::Text(text),
                Received::Binary(bytes) => Message::Binary(bytes),
                _ => continue,
            });
        }
        load.messages.shrink_to(KEPT);
        match &load.close {
            Some(close) if load.stage == Stage::Open => load.callbacks.close(close),
            Some(_) => {}
            None => self.lock().load = Some(load),
        }
    }

    fn finish(&self, outcome: Outcome) {
        if outcome == Outcome::Panicked {
            self.outbox.close(Close::FAULT, "");
        }
        let mut state = self.lock();
        let pass = state.pass.take();
        state.is_out = false;
        state.was_refused = matches!(outcome, Outcome::Refused(_));
        let is_awaited = state.is_awaited || state.was_refused;
        let waiter = state.waiter.take_if(|_| is_awaited);
        drop((state, pass));
        waiter.into_iter().for_each(Waker::wake);
    }

    fn describe(&self) -> String {
        let kind = if self.outbox.limits.is_websocket { "a WebSocket" } else { "an event stream" };
        format!("{}: the callbacks of {kind}", self.runner.app)
    }
}
