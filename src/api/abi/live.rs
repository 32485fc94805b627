//! A live connection's two objects, each behind a handle and a table of its maker's.
//!
//! The app makes the listener and the container the outlet. `export` runs on the maker's side,
//! and the result implements the same trait on the other.

use std::ffi::c_void;
use std::sync::Arc;

use super::{Handle, Slice};
use crate::api::{Close, Listener, Live, Message, Outlet, Terms, fault};

/// A [`Message`] that is lent for the call.
#[repr(C)]
struct LentMessage {
    /// UTF-8 if `is_text`.
    bytes: Slice,
    is_text: bool,
}

impl LentMessage {
    fn new(message: Message<'_>) -> Self {
        Self { bytes: Slice::new(message.bytes()), is_text: message.text().is_some() }
    }

    /// # Safety
    /// The loan must last for `'a`.
    unsafe fn get<'a>(self) -> Message<'a> {
        // SAFETY: the caller's promise, and `new` sets `is_text` only for a `str`.
        unsafe {
            match self.is_text {
                true => Message::Text(self.bytes.text()),
                false => Message::Binary(self.bytes.bytes()),
            }
        }
    }
}

/// Keeps a panic on its own side.
fn contained<T: Default>(run: impl FnOnce() -> T) -> T {
    fault::catch(|| Ok(run())).unwrap_or_else(|error| {
        fault::report(format_args!("a live connection"), &error);
        T::default()
    })
}

/// A [`Live`] of the app's. It keeps the instance alive.
#[repr(C)]
pub struct ForeignLive {
    terms: Terms,
    listener: Handle,
    open: unsafe extern "C" fn(listener: *mut c_void, outlet: ForeignOutlet),
    message: unsafe extern "C" fn(listener: *mut c_void, message: LentMessage),
    close: unsafe extern "C" fn(listener: *mut c_void, code: u16, reason: Slice),
}

impl ForeignLive {
    pub(super) fn export(Live { terms, listener }: Live) -> Self {
        type Own = Box<dyn Listener>;
        unsafe extern "C" fn open(listener: *mut c_void, outlet: ForeignOutlet) {
            // SAFETY: the caller owns the only handle on the listener, and has it exclusively.
            let listener = unsafe { &mut *listener.cast::<Own>() };
            contained(|| listener.open(Arc::new(outlet)));
        }
        unsafe extern "C" fn message(listener: *mut c_void, message: LentMessage) {
            // SAFETY: as in `open`, and the message is lent for this call.
            let (listener, message) = unsafe { (&mut *listener.cast::<Own>(), message.get()) };
            contained(|| listener.message(message));
        }
        unsafe extern "C" fn close(listener: *mut c_void, code: u16, reason: Slice) {
            // SAFETY: as in `open`, and the reason is lent for this call, as UTF-8.
            let (listener, reason) = unsafe { (&mut *listener.cast::<Own>(), reason.text()) };
            contained(|| listener.close(&Close::new(code, reason)));
        }
        Self { terms, listener: Handle::new::<Own>(listener), open, message, close }
    }

    /// The same connection, for the container.
    pub fn import(self) -> Live {
        Live { terms: self.terms, listener: Box::new(self) }
    }
}

impl Listener for ForeignLive {
    fn open(&mut self, outlet: Arc<dyn Outlet>) {
        // SAFETY: `self` owns the handle that these functions were made for.
        unsafe { (self.open)(self.listener.pointer(), ForeignOutlet::export(outlet)) }
    }

    fn message(&mut self, message: Message<'_>) {
        // SAFETY: as in `open`, and the message outlives the call.
        unsafe { (self.message)(self.listener.pointer(), LentMessage::new(message)) }
    }

    fn close(&mut self, close: &Close) {
        // SAFETY: as in `open`, and the reason outlives the call.
        unsafe { (self.close)(self.listener.pointer(), close.code, Slice::new(&close.reason)) }
    }
}

/// An [`Outlet`] of the container's.
#[repr(C)]
struct ForeignOutlet {
    outlet: Handle,
    send: unsafe extern "C" fn(outlet: *mut c_void, message: LentMessage) -> bool,
    close: unsafe extern "C" fn(outlet: *mut c_void, code: u16, reason: Slice),
    /// False once the connection is closed.
    queued: unsafe extern "C" fn(outlet: *mut c_void, bytes: &mut usize) -> bool,
}

impl ForeignOutlet {
    fn export(outlet: Arc<dyn Outlet>) -> Self {
        type Own = Arc<dyn Outlet>;
        unsafe extern "C" fn send(outlet: *mut c_void, message: LentMessage) -> bool {
            // SAFETY: the caller holds the handle, an outlet is `Sync`, and the message is lent.
            let (outlet, message) = unsafe { (&*outlet.cast::<Own>(), message.get()) };
            contained(|| outlet.send(message))
        }
        unsafe extern "C" fn close(outlet: *mut c_void, code: u16, reason: Slice) {
            // SAFETY: as in `send`, and the reason is lent for this call, as UTF-8.
            let (outlet, reason) = unsafe { (&*outlet.cast::<Own>(), reason.text()) };
            contained(|| outlet.close(code, reason));
        }
        unsafe extern "C" fn queued(outlet: *mut c_void, bytes: &mut usize) -> bool {
            // SAFETY: as in `send`.
            let outlet = unsafe { &*outlet.cast::<Own>() };
            contained(|| outlet.queued()).map(|queued| *bytes = queued).is_some()
        }
        Self { outlet: Handle::new::<Own>(outlet), send, close, queued }
    }
}

impl Outlet for ForeignOutlet {
    fn send(&self, message: Message<'_>) -> bool {
        // SAFETY: `self` owns the handle that these functions were made for, and the message
        // outlives the call.
        unsafe { (self.send)(self.outlet.pointer(), LentMessage::new(message)) }
    }

    fn close(&self, code: u16, reason: &str) {
        // SAFETY: as in `send`.
        unsafe { (self.close)(self.outlet.pointer(), code, Slice::new(reason)) }
    }

    fn queued(&self) -> Option<usize> {
        let mut bytes = 0;
        // SAFETY: as in `send`.
        unsafe { (self.queued)(self.outlet.pointer(), &mut bytes) }.then_some(bytes)
    }
}
