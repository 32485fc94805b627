//! Thread dumps, profiles, and the stacks in the log, through the real binary.
#![cfg(target_arch = "x86_64")]

#[path = "../support/mod.rs"]
pub mod support;

mod dumps;
mod load;
mod panics;
mod profiles;
mod rig;
mod socket;

matrix! {
    cells {
        blocking: Blocking, InProcess, Http1, Alone;
        blocking_isolated: Blocking, Isolated, Http1, Alone;
        asynchronous: Async, InProcess, Http1, Alone;
        asynchronous_isolated: Async, Isolated, Http1, Alone;
    }
    behaviours {
        dumps: [
            like_stacks_are_grouped_with_their_requests,
            sigquit_logs_a_dump_and_every_process_goes_on,
            a_stuck_request_is_logged_with_its_stack,
        ];
        profiles: [
            waiting_threads_are_counted_and_idle_ones_are_not,
        ];
        panics: [
            the_first_few_have_frames_and_the_rest_are_counted,
        ];
    }
}
