//! Requests as bytes, the apps that answer them, and ways to send them that survive a refusal.

use std::fs::{self, File};
use std::io::{self, Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::support::{Client, Reply, Server, Site, probe_library};

/// The conf that serves the workload app at `/bench`.
pub const WORKLOAD: &str = "app.bench.builtin = 'workload'\n";
pub const HELLO: &str = "Hello, World!";
pub const SMALL_FILE: &str = "a small file";
pub const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=edge\r\n";

pub fn get(path: &str) -> Vec<u8> {
    get_with(path, "")
}

/// `headers` is whole lines.
pub fn get_with(path: &str, headers: &str) -> Vec<u8> {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").into()
}

pub fn post_head(path: &str, headers: &str, length: usize) -> Vec<u8> {
    format!("POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n")
        .into()
}

pub fn post(path: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    [&post_head(path, headers, body.len()), body].concat()
}

/// A multipart upload of `count` parts, each with this name and size.
pub fn upload(path: &str, count: usize, name: &str, size: usize) -> Vec<u8> {
    post(path, MULTIPART, &multipart(count, name, size))
}

/// The body of an [`upload`].
pub fn multipart(count: usize, name: &str, size: usize) -> Vec<u8> {
    let content = "x".repeat(size);
    let part =
        format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{content}\r\n");
    (part.repeat(count) + "--edge--\r\n").into()
}

/// Sends and then reads, even if the server has stopped listening, since it may have said why.
pub fn ask(client: &mut Client, request: &[u8]) -> io::Result<Reply> {
    let _ = client.stream().write_all(request);
    client.try_reply()
}

pub fn ask_once(server: &Server, request: &[u8]) -> io::Result<Reply> {
    ask(&mut Client::try_connect(server.address("http"))?, request)
}

/// Opens `count` connections, and sends these bytes on each.
pub fn open_connections(server: &Server, count: usize, bytes: &[u8]) -> Vec<Client> {
    let address = server.address("http");
    let open = |_| {
        let mut client = Client::connect(address);
        client.send(bytes);
        client
    };
    (0..count).map(open).collect()
}

/// The header line that names the session which this reply made.
pub fn cookie(reply: &Reply) -> String {
    format!("Cookie: {}\r\n", reply.header("set-cookie").unwrap().split(';').next().unwrap())
}

/// Holds every request for `/probe/latch` until it is dropped.
pub fn latch(site: &Site) -> File {
    let file = File::create(site.path("webapps/probe/latch")).unwrap();
    file.lock().unwrap();
    file
}

/// Puts a zip of these files into `webapps/`, by a rename.
pub fn deploy_zip(site: &Site, app: &str, files: impl IntoIterator<Item = (String, Vec<u8>)>) {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, content) in files {
        zip.start_file(name, stored).unwrap();
        zip.write_all(&content).unwrap();
    }
    let staged = format!("{app}.next");
    site.write(&staged, zip.finish().unwrap().into_inner());
    fs::rename(site.path(&staged), site.path(&format!("webapps/{app}.zip"))).unwrap();
}

/// Deploys the probe app as a zip, whose `/probe/version` gives this number.
pub fn deploy_probe(site: &Site, version: u64) {
    let manifest = ("app.toml".into(), format!("params.version = {version}").into());
    deploy_zip(site, "probe", [manifest, ("lib/a.so".into(), fs::read(probe_library()).unwrap())]);
}

/// A part of this size goes to a temporary file.
pub const SPILLED: usize = 1 << 20;

/// How many temporary files of uploads are in the work folder.
pub fn spilled_parts(site: &Site) -> usize {
    let mut find = std::process::Command::new("find");
    crate::support::run(find.arg(site.path("")).args(["-name", "upload-*"])).lines().count()
}
