//! The conf file, `app.toml` and the access log's pattern. Nothing here starts or binds anything.

use std::fs;
use std::io::Write;

use http::{Request, Response};
use quaycat::internal::AppConfig;
use quaycat::internal::{AccessLogConfig, ConnectionInfo, Telemetry};
use quaycat::internal::{ConfigResult as Result, Document};
use quaycat::{Peer, Server};

/// The verdict is the same as Windows saves the file, and a mistake quotes no line but the one it names.
fn as_saved(input: &[u8], read: impl Fn(&str) -> std::result::Result<(), String>) -> bool {
    let text = String::from_utf8_lossy(input).replace(['\r', '\u{feff}'], "");
    let verdict = read(&text);
    let on_windows = read(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(on_windows.is_ok(), verdict.is_ok(), "{verdict:?} became {on_windows:?}");
    let Err(message) = verdict else { return true };
    let (_, place) = message.split_once(".toml:").expect("a mistake names its file");
    assert!(message.contains("\n  fix: "), "{message}");
    if let Ok(number) = place.split(':').next().unwrap().parse::<usize>() {
        let line = text.split('\n').nth(number - 1).unwrap().trim_end();
        let quote = message.split_once(&format!("\n  {number} | "));
        assert!(quote.is_none_or(|(_, it)| it.starts_with(&format!("{line}\n"))), "{message}");
    }
    false
}

/// See [`as_saved`].
pub fn conf(input: &[u8]) -> bool {
    as_saved(input, |text| {
        let mut file = tempfile::NamedTempFile::with_suffix(".toml").unwrap();
        file.write_all(text.as_bytes()).unwrap();
        Server::builder().conf(file.path()).check().map_err(|error| error.to_string())
    })
}

/// See [`as_saved`]. An isolated app's process is sent its settings as TOML, so they survive that.
pub fn manifest(input: &[u8]) -> bool {
    let read = |text: &str| -> Result<_> {
        let document = Document::parse("app.toml", text, "/".into())?;
        let settings = document.read(|table| AppConfig::read(table, &["default"]))?;
        Ok((document.to_toml(), settings.params, settings.max_body_size))
    };
    as_saved(input, |text| {
        let first = read(text).map_err(|mistake| mistake.to_string())?;
        let entries = first.0.as_table().unwrap().iter();
        let again: String = entries.map(|(key, value)| format!("{key} = {value}\n")).collect();
        assert_eq!(read(&again).unwrap(), first);
        Ok(())
    })
}

/// An accepted pattern gives one line for a request, in which a client's text stays escaped.
pub fn log_pattern(input: &[u8]) -> bool {
    let pattern = String::from_utf8_lossy(input);
    let quoted: String = pattern.chars().map(|c| format!("\\U{:08X}", u32::from(c))).collect();
    let (folder, telemetry) = (tempfile::tempdir().unwrap(), Telemetry::default());
    let conf = format!("file = 'log'\nformat = \"{quoted}\"");
    let document = Document::parse("server.toml", &conf, folder.path().into()).unwrap();
    let Ok(settings) = document.read(AccessLogConfig::read) else { return false };
    telemetry.access_log.install(telemetry.access_log.prepare(Some(&settings)).unwrap());

    let marked = "id=\u{1f408}\t\"";
    let request = Request::get("/a?b").header("a", marked.as_bytes());
    let (head, ()) = request.header("cookie", marked.as_bytes()).body(()).unwrap().into_parts();
    let facts = ConnectionInfo { id: 1, local: None, socket_peer: None };
    let mut record =
        telemetry.begin(&mut quaycat::RequestId::generate(), &head, &Peer::default(), &facts);
    record.set_response(&Response::new(()).into_parts().0);
    record.set_complete();
    drop(record);
    telemetry.access_log.writer.flush();
    let log = fs::read_to_string(folder.path().join("log")).unwrap();
    assert_eq!(log.find(['\n', '\r']), Some(log.len() - 1));
    assert!(!log.contains('\u{1f408}') || pattern.contains('\u{1f408}'));
    true
}
