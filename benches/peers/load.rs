//! The clients: curl checks a reply, wrk drives HTTP/1.1 and h2load drives HTTP/2.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::Result;
use crate::process::{self, Process};
use crate::rows::Load;
use crate::stage::{CERTIFICATE, Stage, WRK_SCRIPT};
use crate::tools::{CURL, H2LOAD, WRK};

/// How long a client may run past its time.
const OVERRUN_LIMIT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub struct Totals {
    pub seconds: f64,
    pub successes: u64,
    /// Replies with an error status, socket errors and timeouts.
    pub errors: u64,
    pub p99_ms: Option<f64>,
}

/// A client at work.
pub struct Client {
    process: Process,
    load: Load,
    seconds: u32,
    /// Where h2load lists each request's latency.
    log: NamedTempFile,
    _body: Option<NamedTempFile>,
}

/// Makes the load's request once, and checks the reply's status, protocol and body.
pub fn verify(stage: &Stage, url: &str, load: &Load) -> Result<()> {
    let reply = NamedTempFile::new()?;
    let mut curl = CURL.command()?;
    curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "--max-time", "20"]);
    curl.args(["--write-out", "HTTP/%{http_version} %{http_code}", "--output"]).arg(reply.path());
    let (flag, wanted) = match (load.http2, load.tls) {
        (false, _) => ("--http1.1", "HTTP/1.1 200"),
        (true, false) => ("--http2-prior-knowledge", "HTTP/2 200"),
        (true, true) => ("--http2", "HTTP/2 200"),
    };
    if load.tls {
        curl.arg("--cacert").arg(stage.path(CERTIFICATE));
    }
    let body = body_file(load)?;
    if let Some(body) = &body {
        curl.args(["--header", "Content-Type:", "--data-binary"]);
        curl.arg(format!("@{}", body.path().display()));
    }
    let status = process::run(with_headers(&mut curl, load).args([flag, url]))?;

    let target = load.route.target();
    if status != wanted {
        return Err(format!("{target} answered {status}, not {wanted}").into());
    }
    let (got, wanted) = (fs::read(&reply)?, load.route.reply_body());
    if got != wanted {
        let describe = |body: &[u8]| {
            format!(
                "{} bytes starting \"{}\"",
                body.len(),
                body[..body.len().min(40)].escape_ascii()
            )
        };
        return Err(
            format!("{target} answered {}, not {}", describe(&got), describe(&wanted)).into()
        );
    }
    Ok(())
}

impl Client {
    pub fn start(stage: &Stage, url: &str, load: &Load, seconds: u32) -> Result<Self> {
        let (body, log) = (body_file(load)?, NamedTempFile::new()?);
        let depth = load.depth.to_string();
        let mut command = if load.http2 { H2LOAD } else { WRK }.command()?;
        with_headers(&mut command, load).args(["-t1", "-c", &load.connections.to_string()]);
        command.args(["--duration", &format!("{seconds}s")]);
        if load.http2 {
            command.args(["-m", &depth, "--log-file"]).arg(log.path()).arg(url);
            if let Some(body) = &body {
                command.arg("--data").arg(body.path());
            }
        } else {
            command.arg("--script").arg(stage.path(WRK_SCRIPT)).args([url, "--", &depth]);
            command.args(body.as_ref().map(NamedTempFile::path));
        }
        Ok(Self { process: Process::start(&command)?, load: *load, seconds, log, _body: body })
    }

    pub fn finish(self) -> Result<Totals> {
        let output =
            self.process.finish(Duration::from_secs(self.seconds.into()) + OVERRUN_LIMIT)?;
        let totals = if self.load.http2 {
            h2load_totals(&output, &fs::read_to_string(&self.log)?, self.seconds)
        } else {
            wrk_totals(&output, &self.load)
        };
        Ok(totals.ok_or_else(|| format!("no totals in the client's output:\n{output}"))?)
    }
}

fn wrk_totals(output: &str, load: &Load) -> Option<Totals> {
    let totals: Totals = serde_json::from_str(output.lines().last()?).ok()?;
    // wrk corrects its latencies as if each were of one request, which spoils a pipeline's.
    Some(Totals { p99_ms: totals.p99_ms.filter(|_| load.depth == 1), ..totals })
}

fn h2load_totals(output: &str, log: &str, seconds: u32) -> Option<Totals> {
    // requests: 9 total, 9 started, 9 done, 9 succeeded, 0 failed, 0 errored, 0 timeout
    let counts = output.lines().find_map(|line| line.strip_prefix("requests: "))?;
    let count = |name: &str| {
        counts.split(", ").find_map(|part| part.strip_suffix(name))?.trim().parse().ok()
    };
    let mut micros: Vec<u32> =
        log.lines().filter_map(|line| line.split('\t').nth(2)?.parse().ok()).collect();
    micros.sort_unstable();
    Some(Totals {
        seconds: seconds.into(),
        successes: count("succeeded")?,
        // "failed" includes "errored", which includes "timeout".
        errors: count("failed")?,
        p99_ms: micros.get(micros.len() * 99 / 100).map(|&p99| f64::from(p99) / 1e3),
    })
}

fn with_headers<'a>(command: &'a mut Command, load: &Load) -> &'a mut Command {
    command.args(load.headers.iter().flat_map(|header| ["--header", header]))
}

fn body_file(load: &Load) -> Result<Option<NamedTempFile>> {
    let Some(body) = load.route.request_body() else { return Ok(None) };
    let file = NamedTempFile::new()?;
    fs::write(&file, body)?;
    Ok(Some(file))
}
