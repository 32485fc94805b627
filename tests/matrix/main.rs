//! Runs the same behaviours in every cell: each kind of app, on each protocol, alone or sharing.
//!
//! A behaviour is a function of a [`Cell`](cell::Cell). To add a cell or a behaviour, add a line to
//! the table below. Tests are named `CELL::GROUP::BEHAVIOUR`, so a filter selects by either.

#[path = "../support/mod.rs"]
pub mod support;

mod bodies;
mod cell;
mod client;
mod lifecycle;
mod queueing;
mod routing;

macro_rules! matrix {
    (cells { $($cell:ident: $kind:ident, $protocol:ident, $executor:ident;)* } behaviours $all:tt) => {
        $(mod $cell {
            use crate::cell::{AppKind, Cell, Executor};
            use crate::client::Protocol;

            const CELL: Cell = Cell {
                kind: AppKind::$kind,
                protocol: Protocol::$protocol,
                executor: Executor::$executor,
            };
            matrix!(@tests $all);
        })*
    };
    (@tests { $($group:ident: [$($behaviour:ident,)*];)* }) => {
        $(mod $group {
            $(#[test]
            fn $behaviour() {
                crate::$group::$behaviour(super::CELL);
            })*
        })*
    };
}

matrix! {
    cells {
        in_process_http1_alone: InProcess, Http1, Alone;
        in_process_http1_shared: InProcess, Http1, Shared;
        in_process_http2_alone: InProcess, Http2, Alone;
        in_process_http2_shared: InProcess, Http2, Shared;
        isolated_http1_alone: Isolated, Http1, Alone;
        isolated_http1_shared: Isolated, Http1, Shared;
        isolated_http2_alone: Isolated, Http2, Alone;
        isolated_http2_shared: Isolated, Http2, Shared;
    }
    behaviours {
        routing: [
            conf_filters_guard_handlers_and_files,
            app_filters_guard_handlers_and_files,
            the_fallback_is_served_unless_it_is_guarded,
        ];
        bodies: [
            small_spilled_and_chunked_uploads_arrive_whole,
            a_streamed_reply_arrives_as_it_is_written,
            events_arrive_as_they_are_sent,
            a_writer_gets_an_error_once_its_client_has_left,
        ];
        lifecycle: [
            a_session_keeps_its_values_across_a_redeploy,
            a_redeploy_finishes_a_running_request_on_the_old_version,
        ];
        queueing: [
            status_and_metrics_count_running_and_queued_requests,
            a_queued_request_whose_client_left_never_runs,
            a_queued_request_is_refused_at_queue_timeout,
            only_an_http2_connection_is_held_to_http2_running,
            a_running_request_whose_client_left_is_abandoned,
        ];
    }
}
