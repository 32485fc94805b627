//! An OTLP/HTTP collector, whose spans `decode.py` reads.

use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::rig::{header, read_head};
use crate::support::{Server, run};

pub struct Collector {
    /// The key that names it.
    pub conf: String,
    bodies: Arc<Mutex<Vec<u8>>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Self { conf: otlp_key(&listener), bodies: Arc::default() };
        let bodies = collector.bodies.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let head = read_head(&mut stream);
                assert!(head.starts_with("post /v1/traces http/1.1\n"), "{head}");
                assert_eq!(header(&head, "content-type"), ["application/x-protobuf"]);
                let mut body = vec![0; header(&head, "content-length")[0].parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                bodies.lock().unwrap().extend(body);
                let _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
            }
        });
        collector
    }

    /// Stops the server, which sends what it still has, and gives all that came.
    pub fn spans(&self, mut server: Server) -> Vec<Value> {
        server.stop();
        server.site.write("spans", &*self.bodies.lock().unwrap());
        let root = env!("CARGO_MANIFEST_DIR");
        let mut python = Command::new(format!("{root}/target/opentelemetry/bin/python"));
        python.arg(format!("{root}/tests/telemetry/decode.py")).arg(server.site.path("spans"));
        serde_json::from_str(&run(&mut python)).unwrap()
    }
}

pub fn otlp_key(listener: &TcpListener) -> String {
    format!("telemetry.otlp = 'http://{}'\n", listener.local_addr().unwrap())
}
