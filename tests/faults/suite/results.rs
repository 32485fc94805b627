//! Sorts what requests get into right answers, refusals and wrong answers.

use std::io::{self, ErrorKind};
use std::sync::Mutex;

use super::Row;
use crate::support::Reply;

const MOST_FAILURES_SHOWN: usize = 5;

/// The ends that a request may have.
#[derive(Clone, Copy, Default)]
pub struct Expected<'a> {
    body: Option<&'a [u8]>,
    refusals: &'a [u16],
    may_be_cut: bool,
}

impl<'a> Expected<'a> {
    /// A success with exactly this body.
    pub fn body(body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::default().or_body(body)
    }

    /// A whole reply with one of these statuses.
    pub fn refusal(statuses: &'a [u16]) -> Self {
        Self::default().or_refusal(statuses)
    }

    pub fn or_body(self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { body: Some(body.as_ref()), ..self }
    }

    pub fn or_refusal(self, refusals: &'a [u16]) -> Self {
        Self { refusals, ..self }
    }

    /// The connection may be refused or closed, with no reply that looks whole.
    pub fn or_cut(self) -> Self {
        Self { may_be_cut: true, ..self }
    }
}

#[derive(Default)]
pub struct Results(Mutex<Row>);

impl Results {
    /// Counts an outcome, and says whether it was the right answer.
    #[track_caller]
    pub fn record(&self, outcome: &io::Result<Reply>, expected: Expected) -> bool {
        let is_right = outcome.as_ref().is_ok_and(|reply| {
            matches!(reply.status, 200 | 206) && expected.body == Some(&reply.body)
        });
        let is_refusal = match outcome {
            Ok(reply) => expected.refusals.contains(&reply.status),
            Err(error) => expected.may_be_cut && error.kind() != ErrorKind::WouldBlock,
        };
        let mut row = self.0.lock().unwrap();
        if is_right {
            row.right += 1;
        } else if is_refusal {
            row.refused += 1;
        } else {
            row.wrong += 1;
            drop(row);
            let got =
                outcome.as_ref().map(|reply| format!("{} {:.200}", reply.status, reply.text()));
            self.require(false, format_args!("a request got {got:?}"));
        }
        is_right
    }

    /// Fails the row unless `is_so`. The scenario goes on, so that the table is whole.
    #[track_caller]
    pub fn require(&self, is_so: bool, otherwise: impl std::fmt::Display) {
        let failures = &mut self.0.lock().unwrap().failures;
        if !is_so && failures.len() < MOST_FAILURES_SHOWN {
            failures.push(format!("{}: {otherwise}", std::panic::Location::caller()));
        }
    }

    pub fn right(&self) -> u64 {
        self.0.lock().unwrap().right
    }

    pub fn refused(&self) -> u64 {
        self.0.lock().unwrap().refused
    }

    pub fn into_row(self, what: String) -> Row {
        Row { what, ..self.0.into_inner().unwrap() }
    }
}
