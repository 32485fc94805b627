//! The container as a native app sees it: its table, behind the traits of the app API.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, Version};

use super::{Buffer, Call, HTTP_VERSIONS, Handle, HostTable, Slice, part, session};
use crate::api::{HeadSource, IndexFiles, Peer, PublicFiles, Result, SessionStore, User};

/// Sends this library's `log` records to the container. A library is only ever loaded for one name.
pub(super) fn forward_logs(host: &'static HostTable, app: &str) {
    // It fails on a redeploy of the same bytes, when the logger is already there.
    if log::set_boxed_logger(Box::new(Logger { host, app: app.to_owned() })).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
}

struct Logger {
    host: &'static HostTable,
    app: String,
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        (self.host.log_enabled)(metadata.level() as u8)
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let (level, message) = (record.level() as u8, record.args().to_string());
            // SAFETY: both slices are UTF-8 and outlive the call.
            unsafe { (self.host.log)(level, Slice::new(&self.app), Slice::new(&message)) };
        }
    }

    fn flush(&self) {}
}

/// The head of the request that is being handled. It exists only during `handle`.
pub(super) struct LentHead {
    pub host: &'static HostTable,
    pub call: *const Call,
}

// SAFETY: it only reads a head that nothing changes while the container waits in `handle`.
unsafe impl Sync for LentHead {}

impl LentHead {
    fn call(&self) -> &Call {
        // SAFETY: the call is lent until `handle` returns, which `self` does not outlive.
        unsafe { &*self.call }
    }

    /// `each` must not panic.
    fn describe<F: FnMut(&[u8], &[u8])>(&self, part: u32, mut each: F) {
        unsafe extern "C" fn visit<F: FnMut(&[u8], &[u8])>(each: *mut c_void, a: Slice, b: Slice) {
            // SAFETY: `each` is the closure below, and both slices are lent for this call.
            unsafe { (*each.cast::<F>())(a.bytes(), b.bytes()) }
        }
        // SAFETY: the request is still lent, and `visit` is only used during the call.
        unsafe {
            (self.host.describe)(self.call().request, part, visit::<F>, (&raw mut each).cast())
        }
    }
}

impl HeadSource for LentHead {
    fn header(&self, name: &str, index: usize) -> Option<&[u8]> {
        // SAFETY: the request and the value are lent until `handle` returns.
        unsafe { (self.host.header)(self.call().request, Slice::new(name), index).get() }
    }

    fn query(&self) -> Option<&str> {
        // SAFETY: the query is lent until `handle` returns.
        str::from_utf8(unsafe { self.call().query.get() }?).ok()
    }

    fn version(&self) -> Version {
        HTTP_VERSIONS.get(usize::from(self.call().version)).copied().unwrap_or_default()
    }

    fn uri(&self) -> Uri {
        let mut uri = Uri::default();
        self.describe(part::URI, |_, text| uri = text.try_into().unwrap_or_default());
        uri
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        self.describe(part::HEADERS, |name, value| {
            // They all came out of a map like this one, so they are valid and they fit.
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                let _ = headers.try_append(name, value);
            }
        });
        headers
    }

    fn peer(&self) -> Peer {
        let (mut peer, mut user) = (Peer::default(), None);
        self.describe(part::PEER, |name, value| {
            let text = || String::from_utf8_lossy(value);
            match (name, &mut user) {
                (b"address", _) => peer.address = text().parse().ok(),
                (b"secure", _) => peer.secure = true,
                (b"certificate", _) => peer.certificate = Some(value.into()),
                (b"user", user) => *user = Some(User { name: text().into(), roles: Vec::new() }),
                (b"role", Some(user)) => user.roles.push(text().into()),
                _ => {}
            }
        });
        Peer { user: user.map(Arc::new), ..peer }
    }
}

/// A request body that is still arriving. It may outlive its request.
pub(super) struct Arriving {
    pub host: &'static HostTable,
    pub handle: Handle,
}

impl Iterator for Arriving {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut piece = Buffer::NONE;
        // SAFETY: `self` owns the handle, and is borrowed exclusively.
        let outcome = unsafe { (self.host.read)(self.handle.pointer(), &mut piece) };
        let piece = piece.get().is_some().then(|| piece.into_bytes());
        outcome.into_io_result().map(|()| piece).transpose()
    }
}

/// Where a streamed reply goes. It exists only during `produce`.
pub(super) struct Out {
    pub host: &'static HostTable,
    pub out: *mut c_void,
}

impl Out {
    fn send(&mut self, bytes: Option<&[u8]>) -> io::Result<()> {
        // SAFETY: the writer is lent until `produce` returns, and the bytes outlive this call.
        unsafe { (self.host.write)(self.out, Slice::optional(bytes)) }.into_io_result()
    }
}

impl Write for Out {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(Some(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.send(None)
    }
}

/// One instance's sessions and public files.
pub(super) struct Services {
    pub host: &'static HostTable,
    pub handle: Handle,
    pub index_files: IndexFiles,
}

impl Services {
    fn session(&self, operation: u32, id: &str, changed: Option<&[u8]>) -> Result<Buffer> {
        let (id, changed, mut answer) = (Slice::new(id), Slice::optional(changed), Buffer::NONE);
        // SAFETY: `self` owns the handle, and the slices outlive the call.
        unsafe { (self.host.session)(self.handle.pointer(), operation, id, changed, &mut answer) }
            .into_result()?;
        Ok(answer)
    }
}

impl SessionStore for Services {
    fn open(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.session(session::OPEN, id, None)?.get().map(Vec::from))
    }

    fn peek(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.session(session::PEEK, id, None)?.get().map(Vec::from))
    }

    fn create(&self) -> Result<String> {
        Ok(self.session(session::CREATE, "", None)?.to_text())
    }

    fn renew(&self, id: &str) -> Result<String> {
        Ok(self.session(session::RENEW, id, None)?.to_text())
    }

    fn close(&self, id: &str, changed: Option<&[u8]>) -> Result<()> {
        self.session(session::CLOSE, id, changed).map(drop)
    }

    fn destroy(&self, id: &str) -> Result<()> {
        self.session(session::DESTROY, id, None).map(drop)
    }
}

impl PublicFiles for Services {
    fn contains(&self, path: &str) -> bool {
        // SAFETY: `self` owns the handle, and the path outlives the call.
        unsafe { (self.host.public_contains)(self.handle.pointer(), Slice::new(path)) }
    }

    fn open(&self, path: &str) -> io::Result<File> {
        let mut descriptor = -1;
        // SAFETY: as above. After a success, the descriptor is open and is ours alone.
        unsafe {
            (self.host.public_open)(self.handle.pointer(), Slice::new(path), &mut descriptor)
                .into_io_result()?;
            Ok(File::from_raw_fd(descriptor))
        }
    }

    fn index_files(&self) -> IndexFiles {
        self.index_files.clone()
    }
}
