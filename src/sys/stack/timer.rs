//! Has a thread that is running copy its own registers and stack.
//!
//! A signal that is sent to a thread may arrive just after it has entered `poll` or `nanosleep`,
//! which then fail with EINTR whatever the handler's flags. So none is sent. A timer is set on the
//! thread's own CPU clock instead. Since Linux 5.10 the thread itself expires such a timer, on its
//! way back to user mode, and takes the signal there: any system call has its result by then.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{mem, ptr};

use super::unwind::Registers;

/// The most timers at once.
const SLOT_COUNT: usize = 512;
/// The most that is copied of a stack. Only the part that is written becomes resident.
const MAX_COPY: usize = 256 << 10;

// A slot's state is one of these, or else the id of the thread that is to fill it.
const FREE: i32 = 0;
const RESERVED: i32 = -1;
const WRITING: i32 = -2;
const FILLED: i32 = -3;

/// The handler may use `copy` only in `WRITING`, and the slot's owner in any other state but an id.
struct Slot {
    state: AtomicI32,
    copy: AtomicPtr<StackCopy>,
}

static SLOTS: [Slot; SLOT_COUNT] =
    [const { Slot { state: AtomicI32::new(FREE), copy: AtomicPtr::new(ptr::null_mut()) } };
        SLOT_COUNT];

pub(super) struct StackCopy {
    pub registers: Registers,
    /// From the stack pointer up.
    pub bytes: Vec<u8>,
    memory: Arc<File>,
}

/// The signal, once its handler is installed. `None` where it could interrupt a system call.
static SIGNAL: LazyLock<Option<c_int>> = LazyLock::new(|| {
    let system = rustix::system::uname();
    let mut release = system.release().to_str().ok()?.split(['.', '-']).map(str::parse::<u32>);
    if (release.next()?.ok()?, release.next()?.ok()?) < (5, 10) {
        return None;
    }
    // Not SIGPROF, which an app's own profiler would take.
    let signal = libc::SIGRTMIN() + 11;
    // SAFETY: all zeroes is a `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigfillset(&mut action.sa_mask);
        (libc::sigaction(signal, &action, ptr::null_mut()) == 0).then_some(signal)
    }
});

/// It neither allocates nor takes a lock, and leaves `errno` as it was.
extern "C" fn on_signal(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let thread = rustix::thread::gettid().as_raw_pid();
    for slot in &SLOTS {
        if slot.state.compare_exchange(thread, WRITING, SeqCst, SeqCst).is_err() {
            continue;
        }
        // SAFETY: in `WRITING` the copy is alive and is this handler's alone. The kernel passes a
        // `ucontext_t`. `pread` writes within the capacity, and says how much it has initialised.
        unsafe {
            let errno = *libc::__errno_location();
            let StackCopy { registers, bytes, memory } = &mut *slot.copy.load(SeqCst);
            *registers = registers_of(&*context.cast());
            // The C library keeps a thread's descriptor just above its stack.
            let in_use = (libc::pthread_self() as u64).wrapping_sub(registers.sp);
            let (buffer, length) = (bytes.as_mut_ptr(), bytes.capacity().min(in_use as usize));
            let read = libc::pread(memory.as_raw_fd(), buffer.cast(), length, registers.sp as _);
            bytes.set_len(read.max(0) as usize);
            *libc::__errno_location() = errno;
        }
        slot.state.store(FILLED, SeqCst);
    }
}

#[cfg(target_arch = "x86_64")]
fn registers_of(context: &libc::ucontext_t) -> Registers {
    let register = |number: c_int| context.uc_mcontext.gregs[number as usize] as u64;
    let (pc, sp) = (register(libc::REG_RIP), register(libc::REG_RSP));
    Registers { pc, sp, bp: Some(register(libc::REG_RBP)) }
}

#[cfg(not(target_arch = "x86_64"))]
fn registers_of(_: &libc::ucontext_t) -> Registers {
    Registers::default()
}

/// Fires once, at the first clock tick that finds its thread on a core.
pub(super) struct CpuTimer {
    slot: &'static Slot,
    thread: i32,
    timer: libc::timer_t,
}

impl CpuTimer {
    /// `None` if the thread has gone, no slot is free, or the kernel is too old.
    pub fn start(thread: i32, clock: libc::clockid_t, memory: Arc<File>) -> Option<Self> {
        let signal = (*SIGNAL)?;
        let reserve =
            |it: &&Slot| it.state.compare_exchange(FREE, RESERVED, SeqCst, SeqCst).is_ok();
        let (slot, mut timer) = (SLOTS.iter().find(reserve)?, ptr::null_mut());
        // SAFETY: all zeroes is a `sigevent`, and the call writes only `timer`.
        let failed = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal);
            event.sigev_notify_thread_id = thread;
            libc::timer_create(clock, &mut event, &mut timer)
        };
        if failed != 0 {
            slot.state.store(FREE, SeqCst);
            return None;
        }
        let (registers, bytes) = (Registers::default(), Vec::with_capacity(MAX_COPY));
        slot.copy.store(Box::into_raw(Box::new(StackCopy { registers, bytes, memory })), SeqCst);
        slot.state.store(thread, SeqCst);
        let started = Self { slot, thread, timer };
        // SAFETY: all zeroes is an `itimerspec`, and the timer exists.
        let failed = unsafe {
            let mut time: libc::itimerspec = mem::zeroed();
            // It is relative, so it has not passed. One that had would be signalled from here.
            time.it_value.tv_nsec = 1;
            libc::timer_settime(timer, 0, &time, ptr::null_mut())
        };
        (failed == 0).then_some(started)
    }

    pub fn copy(&self) -> Option<&StackCopy> {
        // SAFETY: no handler touches a filled copy, and it lives until `self` is dropped.
        (self.slot.state.load(SeqCst) == FILLED).then(|| unsafe { &*self.slot.copy.load(SeqCst) })
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and is deleted only here.
        unsafe { libc::timer_delete(self.timer) };
        // A handler that has begun needs only a core to finish.
        while self.slot.state.compare_exchange(self.thread, RESERVED, SeqCst, SeqCst)
            == Err(WRITING)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: it is the box that `start` made, and no handler can now reach it.
        drop(unsafe { Box::from_raw(self.slot.copy.load(SeqCst)) });
        self.slot.state.store(FREE, SeqCst);
    }
}
