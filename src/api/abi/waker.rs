//! A task's waker, for the other side to keep and wake.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{RawWakerVTable, Wake, Waker};

use crate::api::fault;

/// The two words of a [`Waker`], with functions from the side whose `std` can read them.
#[repr(C)]
pub struct ForeignWaker {
    data: *const (),
    vtable: *const (),
    wake: unsafe extern "C" fn(waker: &Self),
    release: unsafe extern "C" fn(waker: &Self),
}

// SAFETY: it stands for a `Waker`, which is both.
unsafe impl Send for ForeignWaker {}
// SAFETY: as above.
unsafe impl Sync for ForeignWaker {}

impl ForeignWaker {
    pub fn new(waker: &Waker) -> Self {
        /// The words must be those that this side's `new` took from a waker that is still alive.
        unsafe fn rebuild(waker: &ForeignWaker) -> Waker {
            // SAFETY: the caller's promise.
            unsafe { Waker::new(waker.data, &*waker.vtable.cast::<RawWakerVTable>()) }
        }
        unsafe extern "C" fn wake(waker: &ForeignWaker) {
            // SAFETY: it came with this function, and has not been released.
            let waker = ManuallyDrop::new(unsafe { rebuild(waker) });
            fault::contain("waking a task", || waker.wake_by_ref());
        }
        unsafe extern "C" fn release(waker: &ForeignWaker) {
            // SAFETY: it came with this function, which only `drop` calls.
            let waker = unsafe { rebuild(waker) };
            fault::contain("dropping a waker", || drop(waker));
        }
        let waker = ManuallyDrop::new(waker.clone());
        let vtable = std::ptr::from_ref(waker.vtable()).cast();
        Self { data: waker.data(), vtable, wake, release }
    }

    pub fn wake(&self) {
        // SAFETY: the function was made for these words, and no code is ever unloaded.
        unsafe { (self.wake)(self) }
    }

    pub fn into_waker(self) -> Waker {
        Arc::new(self).into()
    }
}

impl Wake for ForeignWaker {
    fn wake(self: Arc<Self>) {
        Self::wake(&self);
    }
}

impl Drop for ForeignWaker {
    fn drop(&mut self) {
        // SAFETY: as in `wake`, and nothing uses the words afterwards.
        unsafe { (self.release)(self) }
    }
}
