//! Which frames of a stack are worth showing, and the frames of a panic.

use std::backtrace::Backtrace;
use std::fmt::Write;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Naming frames takes milliseconds, so only this many panics in each period get them.
const PANICS_WITH_FRAMES: u64 = 5;
const PERIOD: Duration = Duration::from_secs(60);
const MAX_FRAMES: usize = 48;

/// The server's way to describe the calling thread's stack, in the form that `std` gives. Each copy of
/// `std` would keep tens of megabytes of symbols for good, and each build has a copy.
pub(crate) static CAPTURE: OnceLock<fn() -> String> = OnceLock::new();

/// Whether a function only starts a thread, passes a call on, or catches a panic.
pub(crate) fn is_noise(function: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "__rust",
        "rust_begin_unwind",
        "core::ops::function::",
        "core::panic",
        "core::pin::Pin<",
        "std::panic",
        "std::rt::",
        "std::sys::backtrace::",
        "std::sys::thread::unix::Thread::new::",
        "std::sys::thread::unix::Thread>::new::",
        "std::thread::Builder::spawn",
        "std::thread::lifecycle::",
        "std::thread::local::LocalKey",
        "core::future::poll_fn::",
        "F as futures_core::future::TryFuture>",
        "futures_util::future::future::",
        "futures_util::future::try_future::",
        "tower::util::",
        "axum::handler::future::",
        "axum::middleware::",
        "axum::routing::route::",
        "axum::util::",
        "tokio::loom::",
        "tokio::runtime::context::",
        "tokio::runtime::scheduler::current_thread::CoreGuard",
        "tokio::task::coop::",
        "quaycat::executor::task::catch_panic",
        "quaycat::executor::pool::Pool::run_task",
        "quaycat::executor::pool::Pool::run_worker::",
        "quaycat::executor::pool::Pool::spawn_worker::",
        "quaycat::sys::scheduling::run_task",
        "quaycat::api::abi::entry::handle::",
        "quaycat::api::abi::values::Outcome::of",
        "quaycat::api::fault::",
        "quaycat::api::instance::",
        "quaycat::api::service::task::Dispatcher<S>::supervise",
        "quaycat::api::service::workers::polling",
        "quaycat::api::request::Request<dyn quaycat::api::head::Head>::catch",
        "F as quaycat::api::handler::Handler>",
        "quaycat::apps::native::threads::",
    ];
    let function = function.trim_start_matches('<');
    PREFIXES.iter().any(|prefix| function.starts_with(prefix))
        || function.contains(" as core::ops::function::Fn")
}

/// A source file's path from its crate's folder, if it is in `std` or came from a registry.
pub(crate) fn short_path(path: &str) -> &str {
    let within = path.strip_prefix("/rustc/").or(path.split("/registry/src/").nth(1));
    within.and_then(|within| within.split_once('/')).map_or(path, |(_, rest)| rest)
}

/// What follows a panic's message: a line for each frame, or a note that they are left out.
/// Call it from a panic hook. `RUST_BACKTRACE` may be `0` for none, or `full` for every frame.
pub(crate) fn panic_frames() -> String {
    static PANICS: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    let setting = std::env::var("RUST_BACKTRACE").unwrap_or_default();
    if setting == "0" {
        return String::new();
    }
    let mut panics = PANICS.lock().unwrap_or_else(PoisonError::into_inner);
    panics.take_if(|(since, _)| since.elapsed() >= PERIOD);
    let (_, count) = panics.get_or_insert((Instant::now(), 0));
    *count += 1;
    if let left_out @ 1.. = count.saturating_sub(PANICS_WITH_FRAMES) {
        return format!(" (frames left out of {left_out} panic(s) in this minute)");
    }
    drop(panics);
    let backtrace = CAPTURE.get().map_or_else(|| Backtrace::force_capture().to_string(), |it| it());
    if setting == "full" { format!("\n{backtrace}") } else { shorten(&backtrace) }
}

/// A message, and the frames that [`panic_frames`] has added to it, if any.
pub(crate) fn split_frames(text: &str) -> (&str, Option<&str>) {
    text.rfind("\n   0: ").map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

/// Keeps the frames between the panic and the server. `std` gives them only as text.
fn shorten(backtrace: &str) -> String {
    let mut frames: Vec<(&str, Option<&str>)> = Vec::new();
    for line in backtrace.lines().map(str::trim) {
        match (line.strip_prefix("at "), frames.last_mut()) {
            (Some(place), Some(frame)) => frame.1 = Some(place),
            _ => frames.push((line.split_once(": ").map_or(line, |(_, name)| name), None)),
        }
    }
    let start = frames.iter().position(|(name, _)| name.contains("__rust_end_short_backtrace"));
    let is_outside = |name: &str| {
        let name = name.trim_start_matches('<');
        ["quaycat::api::fault::catch", "tokio::runtime::task::"]
            .iter()
            .any(|it| name.starts_with(it))
            || name.contains("__rust_begin_short_backtrace")
    };
    let shown = (frames[start.unwrap_or(0)..].iter())
        .take_while(|(name, _)| !is_outside(name))
        .filter(|(name, _)| !is_noise(name));
    let mut text = String::new();
    for (index, (name, place)) in shown.take(MAX_FRAMES).enumerate() {
        _ = write!(text, "\n{index:4}: {name}");
        if let Some(place) = place {
            _ = write!(text, " ({})", short_path(place));
        }
    }
    text
}
