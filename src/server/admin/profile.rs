//! `/profile`: folded stacks, as flame graph tools read them.

use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;

use crate::api::{Error, Request, Response, ResponseExt, Result, reply};
use crate::server::state::ServerState;
use crate::server::threads;

const DEFAULT_SECONDS: u64 = 5;
const MAX_SECONDS: u64 = 60;

pub(super) fn answer(request: &Request, server: &ServerState) -> Result<Response> {
    static TURN: Mutex<()> = Mutex::new(());
    let seconds = request.query().get("seconds").map_or(Ok(DEFAULT_SECONDS), str::parse);
    let Ok(seconds @ 1..=MAX_SECONDS) = seconds else {
        let reason = format!("`seconds` must be a whole number from 1 to {MAX_SECONDS}");
        return Err(Error::new(StatusCode::BAD_REQUEST, reason));
    };
    let Some(_turn) = TURN.try_lock() else {
        return Err(Error::new(StatusCode::CONFLICT, "another profile is being taken"));
    };
    let profile = threads::profile(server, Duration::from_secs(seconds))
        .map_err(|error| Error::new(StatusCode::NOT_IMPLEMENTED, error.to_string()))?;
    reply::text(profile.to_string()).with_header("quaycat-samples", profile.rounds.to_string())
}
