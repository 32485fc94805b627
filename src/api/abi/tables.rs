//! The two tables of entry points, and what their calls take.
//!
//! Tables grow only at the end, and kinds only gain numbers; any other change needs a new
//! [`VERSION`]. A `*mut c_void` is an object of the side that is called, to be passed back as is.

use std::ffi::{CStr, c_int, c_void};

use http::Version;

use super::{Buffer, ForeignLive, Handle, Outcome, Slice};

/// The one function that a native app exports. It returns the address of its [`AppTable`].
pub const ENTRY_SYMBOL: &CStr = c"quaycat_app";
const MAGIC: u64 = u64::from_le_bytes(*b"QUAYCAT\0");
const VERSION: u32 = 1;

/// How each table starts, in every version.
#[repr(C)]
pub struct Preamble {
    magic: u64,
    version: u32,
    size: u32,
}

impl Preamble {
    /// The preamble of this build's `Table`.
    pub const fn of<Table>() -> Self {
        Self { magic: MAGIC, version: VERSION, size: size_of::<Table>() as u32 }
    }

    /// Checks that what `they` offer has all of this build's `Table`.
    pub fn check<Table>(&self, they: &str, we: &str) -> Result<(), String> {
        const REMEDY: &str = "build the app with the server's version of quaycat";
        if self.magic != MAGIC {
            Err(format!("{they} does not speak Quaycat's interface"))
        } else if self.version != VERSION {
            let theirs = self.version;
            Err(format!(
                "{they} has ABI version {theirs}, but {we} has version {VERSION}: {REMEDY}"
            ))
        } else if (self.size as usize) < size_of::<Table>() {
            Err(format!("{they} lacks entry points that {we} needs: {REMEDY}"))
        } else {
            Ok(())
        }
    }
}

/// What the container calls.
#[repr(C)]
pub struct AppTable {
    pub preamble: Preamble,
    /// Starts an instance, which stops when `instance` is released. The host's table is static.
    pub start: unsafe extern "C" fn(
        host: *const Preamble,
        settings: &Settings,
        services: Handle,
        instance: &mut Handle,
    ) -> Outcome,
    pub has_route: unsafe extern "C" fn(instance: *mut c_void, path: Slice) -> bool,
    /// Answers through the host's `reply_` entries. The body is `whole`, unless `arriving` is given.
    pub handle: unsafe extern "C" fn(
        instance: *mut c_void,
        call: &Call,
        whole: Buffer,
        arriving: Handle,
    ) -> Outcome,
    /// Runs a streamed reply's writer, at most once, writing through the host's `write`.
    pub produce: unsafe extern "C" fn(writer: *mut c_void, out: *mut c_void) -> Outcome,
}

/// What the app calls.
#[repr(C)]
pub struct HostTable {
    pub preamble: Preamble,
    /// Levels count from 1 for errors to 5 for traces.
    pub log_enabled: extern "C" fn(level: u8) -> bool,
    pub log: unsafe extern "C" fn(level: u8, app: Slice, message: Slice),
    /// The `index`th header of that name, lent until `handle` returns.
    pub header: unsafe extern "C" fn(request: *mut c_void, name: Slice, index: usize) -> Slice,
    /// Calls `visit` with each name and value of one of the parts in [`part`].
    pub describe:
        unsafe extern "C" fn(request: *mut c_void, part: u32, visit: Visit, visitor: *mut c_void),
    /// Leaves `piece` as it is at the end of the body.
    pub read: unsafe extern "C" fn(arriving: *mut c_void, piece: &mut Buffer) -> Outcome,
    pub reply_header: unsafe extern "C" fn(reply: *mut c_void, name: Slice, value: Slice),
    /// Sets the status, and a body of one of the kinds in [`content`].
    pub reply_body: unsafe extern "C" fn(reply: *mut c_void, status: u16, body: Payload),
    /// Writes all of `bytes`, or flushes if they are [`Slice::NONE`].
    pub write: unsafe extern "C" fn(out: *mut c_void, bytes: Slice) -> Outcome,
    /// Does one of the operations in [`session`]. `answer` gets the data or the new id.
    pub session: unsafe extern "C" fn(
        services: *mut c_void,
        operation: u32,
        id: Slice,
        changed: Slice,
        answer: &mut Buffer,
    ) -> Outcome,
    pub public_contains: unsafe extern "C" fn(services: *mut c_void, path: Slice) -> bool,
    /// On success, the app owns the descriptor.
    pub public_open:
        unsafe extern "C" fn(services: *mut c_void, path: Slice, descriptor: &mut c_int) -> Outcome,
    /// As `reply_body`, for a WebSocket or an event stream.
    pub reply_live: unsafe extern "C" fn(reply: *mut c_void, status: u16, live: ForeignLive),
}

pub type Visit = unsafe extern "C" fn(visitor: *mut c_void, name: Slice, value: Slice);

/// An app's environment. The folders are raw bytes; everything else is UTF-8.
#[repr(C)]
pub struct Settings {
    pub name: Slice,
    pub context_path: Slice,
    pub root: Slice,
    pub data_dir: Slice,
    pub temp_dir: Slice,
    /// Names and values.
    pub params: *const [Slice; 2],
    pub param_count: usize,
    /// The names of the welcome files.
    pub welcome: *const Slice,
    pub welcome_count: usize,
    /// The path of the single page, if there is one.
    pub fallback: Slice,
}

/// One request. Its slices are UTF-8, and all of it is lent until `handle` returns.
#[repr(C)]
pub struct Call {
    pub request: *mut c_void,
    pub reply: *mut c_void,
    pub method: Slice,
    /// The part of `path` that names the app.
    pub context_length: usize,
    /// Canonical, from the server's root.
    pub path: Slice,
    pub query: Slice,
    /// A position in [`HTTP_VERSIONS`].
    pub version: u8,
}

pub const HTTP_VERSIONS: [Version; 5] =
    [Version::HTTP_11, Version::HTTP_2, Version::HTTP_10, Version::HTTP_09, Version::HTTP_3];

/// The body of a reply. Its kind says which of the other fields counts.
#[repr(C)]
pub struct Payload {
    pub kind: u32,
    pub lent: Slice,
    pub given: Buffer,
    pub object: Handle,
}

/// The kinds of [`Payload`].
pub mod content {
    /// All the bytes, in `lent`.
    pub const LENT: u32 = 0;
    /// All the bytes, in `given`.
    pub const GIVEN: u32 = 1;
    /// A writer, in `object`.
    pub const STREAM: u32 = 2;
    /// A path of `public/`, in `lent`.
    pub const PUBLIC: u32 = 3;
}

/// What `describe` can describe.
pub mod part {
    /// One value, with no name.
    pub const URI: u32 = 0;
    pub const HEADERS: u32 = 1;
    /// Whichever apply of `address`, `secure`, `certificate`, `user`, and then each `role`.
    pub const PEER: u32 = 2;
}

/// The methods of a [`SessionStore`](crate::api::SessionStore).
pub mod session {
    pub const OPEN: u32 = 0;
    pub const PEEK: u32 = 1;
    pub const CREATE: u32 = 2;
    pub const RENEW: u32 = 3;
    pub const CLOSE: u32 = 4;
    pub const DESTROY: u32 = 5;
}
