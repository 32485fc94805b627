//! Starts one app in both of its forms, and gathers the log.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Once};

use quaycat::internal::{Environment, Instance, OwnedRequest, RequestMeta};
use quaycat::testing::{Client, ClientBuilder, MemorySessions};
use quaycat::{Bytes, CleanPath, RequestBody, Result};
use quaycat::{http, internal, log};

use crate::{libraries, probe};

/// The probe app built in and native, each set up by `builder`.
pub fn both_with(builder: impl Fn() -> ClientBuilder) -> [Client; 2] {
    [builder().start(probe::app()).unwrap(), native(builder(), libraries::probe()).unwrap()]
}

/// The probe app built in and native, at the root.
pub fn both() -> [Client; 2] {
    both_with(Client::builder)
}

pub fn native(builder: ClientBuilder, library: &Path) -> Result<Client> {
    internal::start_client(builder, |environment| internal::load_library(library, environment))
}

/// An environment inside `folder`, whose parameter `journal` names a file there.
pub fn environment(folder: &Path) -> Environment {
    Environment {
        name: "bare".into(),
        context_path: String::new(),
        params: [("journal".into(), folder.join("journal").display().to_string())].into(),
        root: folder.into(),
        data_dir: folder.join("data"),
        temp_dir: folder.join("temp"),
        sessions: Arc::new(MemorySessions::default()),
        public: None,
        index_files: Default::default(),
    }
}

/// The probe app built in and native, as the container holds it. Each starts when it is reached.
pub fn instances(folder: &Path) -> impl Iterator<Item = Box<dyn Instance>> {
    [false, true].into_iter().map(|is_native| match is_native {
        true => internal::load_library(libraries::probe(), environment(folder)).unwrap(),
        false => internal::start_app(probe::app(), environment(folder)).unwrap(),
    })
}

pub fn request(method: &str, path: &str, body: RequestBody) -> OwnedRequest {
    let head = http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts().0;
    let meta = RequestMeta { path: CleanPath::parse(path).unwrap(), ..RequestMeta::default() };
    OwnedRequest::new(head, meta, body)
}

/// Why an app did not start.
pub fn refusal(started: Result<Client>) -> String {
    started.err().expect("the start fails").to_string()
}

/// A body that arrives in pieces of this size.
pub fn in_pieces(bytes: &[u8], size: usize) -> RequestBody {
    let pieces: Vec<io::Result<_>> =
        bytes.chunks(size).map(Bytes::copy_from_slice).map(Ok).collect();
    internal::streaming_body(pieces.into_iter())
}

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Gatherer;

impl log::Log for Gatherer {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        LINES.lock().unwrap().push(format!("{} {}", record.level(), record.args()));
    }

    fn flush(&self) {}
}

/// Takes the lines that mention `marker` out of what has been logged since the first call.
pub fn logged(marker: &str) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&Gatherer).unwrap();
        log::set_max_level(log::LevelFilter::Info);
    });
    LINES.lock().unwrap().extract_if(.., |line| line.contains(marker)).collect()
}
