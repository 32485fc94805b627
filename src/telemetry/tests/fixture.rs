//! A `Telemetry` that logs into a temporary folder.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::config::{self, Document, Table};
use crate::telemetry::{AccessLogConfig, ConnectionInfo, RequestRecord, Telemetry};
use crate::{Peer, RequestId};
use http::{Request, Response, request, response};
use tempfile::TempDir;

pub struct Fixture {
    pub telemetry: Telemetry,
    pub folder: TempDir,
}

impl Fixture {
    pub fn off() -> Self {
        Self { telemetry: Telemetry::default(), folder: TempDir::new().unwrap() }
    }

    /// Logs to `access.log`.
    pub fn logging(format: &str, more_keys: &str) -> Self {
        let fixture = Self::off();
        fixture
            .configure(&format!("file = 'access.log'\nformat = {format:?}\n{more_keys}"))
            .unwrap();
        fixture
    }

    pub fn settings<T>(
        &self,
        keys: &str,
        read: fn(&mut Table) -> config::Result<T>,
    ) -> config::Result<T> {
        Document::parse("server.toml", keys, self.folder.path().into())?.read(read)
    }

    pub fn configure(&self, keys: &str) -> config::Result<()> {
        let settings = self.settings(keys, AccessLogConfig::read)?;
        self.telemetry.access_log.install(self.telemetry.access_log.prepare(Some(&settings))?);
        Ok(())
    }

    pub fn begin(&self, head: &request::Parts) -> RequestRecord {
        self.telemetry.begin(&mut request_id(), head, &peer(), &connection())
    }

    pub fn serve(&self, head: &request::Parts) {
        finish(self.begin(head), 200, 13);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What a file holds after a flush.
    pub fn read(&self, name: &str) -> String {
        self.telemetry.access_log.writer.flush();
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in the folder after a flush, sorted.
    pub fn files(&self) -> Vec<String> {
        self.telemetry.access_log.writer.flush();
        let entries = fs::read_dir(&self.folder).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

pub fn request_id() -> RequestId {
    RequestId::decode(&0xabc_u64.to_le_bytes()).unwrap()
}

pub fn peer() -> Peer {
    Peer { address: "[::ffff:192.0.2.7]:50000".parse().ok(), ..Peer::default() }
}

pub fn connection() -> ConnectionInfo {
    ConnectionInfo {
        id: 42,
        local: "127.0.0.1:8080".parse().ok(),
        socket_peer: "[2001:db8::1]:40000".parse().ok(),
    }
}

pub fn get(target: &str) -> request::Parts {
    get_with(target, &[])
}

pub fn get_with(target: &str, headers: &[(&str, &[u8])]) -> request::Parts {
    let start = Request::get(target);
    let request =
        headers.iter().fold(start, |request, (name, value)| request.header(*name, *value));
    request.body(()).unwrap().into_parts().0
}

pub fn reply(status: u16) -> response::Parts {
    let reply = Response::builder().status(status).header("content-type", "text/plain");
    reply.body(()).unwrap().into_parts().0
}

pub fn finish(mut record: RequestRecord, status: u16, bytes: usize) {
    record.set_response(&reply(status));
    record.add_bytes_sent(bytes);
    record.set_complete();
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
