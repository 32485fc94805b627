//! The values that cross the boundary: lent bytes, owned things, and how a call ended.

use std::ffi::c_void;
use std::io::{self, ErrorKind};
use std::ptr;

use bytes::Bytes;

use super::subscriber::subscribe_this_thread;
use crate::api::{Error, ErrorParts, Result, fault};

/// Bytes that are lent, for the length of the call unless its contract says more.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    /// Null stands for no value at all.
    data: *const u8,
    length: usize,
}

impl Slice {
    pub const NONE: Self = Self { data: ptr::null(), length: 0 };

    pub fn new(bytes: &(impl AsRef<[u8]> + ?Sized)) -> Self {
        let bytes = bytes.as_ref();
        Self { data: bytes.as_ptr(), length: bytes.len() }
    }

    pub fn optional(bytes: Option<&(impl AsRef<[u8]> + ?Sized)>) -> Self {
        bytes.map_or(Self::NONE, Self::new)
    }

    /// # Safety
    /// The loan must last for `'a`.
    pub unsafe fn get<'a>(self) -> Option<&'a [u8]> {
        // SAFETY: a slice that is not null was made from live bytes, and the caller bounds `'a`.
        (!self.data.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(self.data, self.length) })
    }

    /// # Safety
    /// As [`get`](Self::get).
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { self.get() }.unwrap_or_default()
    }

    /// # Safety
    /// As [`get`](Self::get), and the protocol must say that these bytes are UTF-8.
    pub unsafe fn text<'a>(self) -> &'a str {
        // SAFETY: the caller's promise.
        unsafe { str::from_utf8_unchecked(self.bytes()) }
    }
}

/// Owns something that only its maker can look into. Dropping it has the maker free it.
#[repr(C)]
pub struct Handle {
    pointer: *mut c_void,
    release: Option<unsafe extern "C" fn(*mut c_void)>,
}

// SAFETY: `new` accepts only values that are `Send`.
unsafe impl Send for Handle {}
// SAFETY: a shared handle gives out nothing but its address.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NONE: Self = Self { pointer: ptr::null_mut(), release: None };

    pub fn new<T: Send + 'static>(value: T) -> Self {
        Self::of::<T, true>(value)
    }

    /// Unless it `IS_APP_CODE`, its release sets up no logging. That would leave a thread-local of
    /// the library's on a thread that never ends, such as an I/O thread.
    fn of<T: Send + 'static, const IS_APP_CODE: bool>(value: T) -> Self {
        unsafe extern "C" fn release<T, const IS_APP_CODE: bool>(pointer: *mut c_void) {
            // SAFETY: only `drop` calls this, once, with the box that `of` made.
            let value = unsafe { Box::from_raw(pointer.cast::<T>()) };
            if IS_APP_CODE {
                subscribe_this_thread();
            }
            fault::contain("dropping a value", || drop(value));
        }
        let pointer = Box::into_raw(Box::new(value)).cast();
        Self { pointer, release: Some(release::<T, IS_APP_CODE>) }
    }

    /// The address of the value, which its maker may cast back.
    pub fn pointer(&self) -> *mut c_void {
        self.pointer
    }

    pub fn is_none(&self) -> bool {
        self.pointer.is_null()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the pair came from `new`, and neither side's code is ever unloaded.
            unsafe { release(self.pointer) }
        }
    }
}

/// Bytes that change hands without being copied. They live as long as `owner`.
#[repr(C)]
pub struct Buffer {
    bytes: Slice,
    owner: Handle,
}

// SAFETY: the bytes never change, and `owner` keeps them alive on any thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub const NONE: Self = Self { bytes: Slice::NONE, owner: Handle::NONE };

    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        if bytes.is_empty() {
            return Self { bytes: Slice::new(""), owner: Handle::NONE };
        }
        // Moving a `Bytes` leaves its contents where they are.
        Self { bytes: Slice::new(&bytes), owner: Handle::of::<_, false>(bytes) }
    }

    pub fn get(&self) -> Option<&[u8]> {
        // SAFETY: `owner` keeps the bytes alive for as long as `self` is borrowed.
        unsafe { self.bytes.get() }
    }

    pub fn into_bytes(self) -> Bytes {
        if self.as_ref().is_empty() { Bytes::new() } else { Bytes::from_owner(self) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.get().unwrap_or_default()
    }
}

/// The kinds of I/O error that keep their identity, by position. Any other becomes the first.
const KINDS: [ErrorKind; 8] = [
    ErrorKind::Other,
    ErrorKind::NotFound,
    ErrorKind::PermissionDenied,
    ErrorKind::BrokenPipe,
    ErrorKind::TimedOut,
    ErrorKind::InvalidData,
    ErrorKind::UnexpectedEof,
    ErrorKind::Interrupted,
];

/// How a call ended.
#[repr(C)]
#[must_use]
pub struct Outcome {
    /// Zero for success, else the error's HTTP status.
    status: u16,
    /// A position in [`KINDS`].
    kind: u8,
    /// Whether `text` is meant for the log rather than for the client.
    is_cause: bool,
    text: Buffer,
}

impl Outcome {
    /// Runs one side of a call. No panic gets past it.
    pub fn of(run: impl FnOnce() -> Result<()>) -> Self {
        subscribe_this_thread();
        match fault::catch(run) {
            Ok(()) => Self { status: 0, kind: 0, is_cause: false, text: Buffer::NONE },
            Err(error) => Self::failed(error),
        }
    }

    /// As [`of`](Self::of), keeping the kind of the error.
    pub fn of_io(run: impl FnOnce() -> io::Result<()>) -> Self {
        let mut kind = ErrorKind::Other;
        let outcome = Self::of(|| Ok(run().inspect_err(|error| kind = error.kind())?));
        Self { kind: KINDS.iter().position(|&known| known == kind).unwrap_or(0) as u8, ..outcome }
    }

    #[cold]
    fn failed(error: Error) -> Self {
        let ErrorParts { status, message, cause } = error.into();
        let is_cause = cause.is_some();
        let text = cause.or(message).map_or(Buffer::NONE, Buffer::new);
        Self { status, kind: 0, is_cause, text }
    }

    pub fn into_result(self) -> Result<()> {
        if self.status == 0 {
            return Ok(());
        }
        let text = self.text.get().map(|text| String::from_utf8_lossy(text).into_owned());
        let (message, cause) = if self.is_cause { (None, text) } else { (text, None) };
        Err(ErrorParts { status: self.status, message, cause }.into())
    }

    pub fn into_io_result(self) -> io::Result<()> {
        let kind = KINDS.get(usize::from(self.kind)).copied().unwrap_or(ErrorKind::Other);
        self.into_result().map_err(|error| error.into_io(kind))
    }
}
