//! What a test asks of a handler, in the query.

use std::io::{self, Read};

use axum::extract::rejection::QueryRejection;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use quaycat::{Error, Result};
use serde::Deserialize;
use tokio::io::AsyncReadExt;

#[derive(Clone, Deserialize)]
pub struct Options {
    /// The port of the test's gate.
    gate: Option<u16>,
    end: Option<End>,
    pub bytes: Option<usize>,
    /// To be declared, whatever the body's real length.
    pub length: Option<u64>,
    pub status: Option<u16>,
    pub logout: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum End {
    Panic,
    Error,
}

impl Options {
    /// Waits until the gate, if there is one, lets go. The gate sees when this future is dropped.
    pub async fn wait(&self) -> Result<()> {
        let Some(port) = self.gate else { return Ok(()) };
        let mut gate = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
        Ok(gate.read_to_end(&mut Vec::new()).await.map(drop)?)
    }

    /// As [`wait`](Self::wait), but it keeps its thread.
    pub fn block(&self) -> io::Result<()> {
        let Some(port) = self.gate else { return Ok(()) };
        std::net::TcpStream::connect(("127.0.0.1", port))?.read_to_end(&mut Vec::new()).map(drop)
    }

    /// Panics or fails, if the test has asked for that.
    pub fn end(&self) -> Result<()> {
        match self.end {
            Some(End::Panic) => panic!("the probe was asked to"),
            Some(End::Error) => Err(Error::internal("the probe was asked to")),
            None => Ok(()),
        }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Options {
    type Rejection = QueryRejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, QueryRejection> {
        Query::try_from_uri(&parts.uri).map(|query| query.0)
    }
}
