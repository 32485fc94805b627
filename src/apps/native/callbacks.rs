//! The container's table: what a native app can ask of it.
//!
//! Each opaque pointer is one that this module gave out, and each slice is lent for the call. Whatever
//! could panic runs inside a catch, because unwinding into the app would abort the process.

use std::ffi::{c_int, c_void};
use std::io::{ErrorKind, Write};
use std::os::fd::IntoRawFd;

use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, StatusCode};
use log::Level;

use super::library::Library;
use crate::api::abi::{Buffer, ForeignLive, Handle, HostTable, Outcome, Preamble, RawBody, Slice};
use crate::api::abi::{RawEnvironment, RawRequest, Visit, content, part};
use crate::api::logging::LogEvent;
use crate::api::{Body, Content, Environment, Error, Request, RequestBody, Response};
use crate::api::{RequestId, Result, SessionOp, fault};
use crate::sys::stack::describe_own_stack;
use crate::telemetry::{is_app_event_enabled, log_app_event, report_span};

pub(super) static HOST: HostTable = HostTable {
    preamble: Preamble::of::<HostTable>(),
    log_enabled,
    log,
    header,
    describe,
    read,
    reply_header,
    reply_body,
    write,
    session,
    public_contains,
    public_open,
    reply_live,
    environment_size: size_of::<RawEnvironment>(),
    request_size: size_of::<RawRequest>(),
    target_enabled: Some(target_enabled),
    log_event: Some(log_event),
    export_span: Some(export_span),
    current_request: Some(current_request),
    own_stack: Some(own_stack),
};

/// The reply, as the app hands it over.
pub(super) struct Reply {
    pub library: &'static Library,
    pub response: Result<Response>,
}

impl Reply {
    fn edit(&mut self, edit: impl FnOnce(&mut Response, &'static Library) -> Result<()>) {
        if let Ok(response) = &mut self.response
            && let Err(error) = edit(response, self.library)
        {
            self.response = Err(error);
        }
    }
}

fn level_of(number: u8) -> Level {
    Level::iter().find(|&level| level as u8 == number).unwrap_or(Level::Trace)
}

extern "C" fn log_enabled(level: u8) -> bool {
    level_of(level) <= log::max_level()
}

unsafe extern "C" fn target_enabled(level: u8, app: Slice, target: Slice) -> bool {
    // SAFETY: both are lent for this call, as UTF-8.
    let (app, target) = unsafe { (app.text(), target.text()) };
    fault::catch(|| Ok(is_app_event_enabled(level_of(level), target, app))).unwrap_or(false)
}

/// A library that calls this gives no target, so its app's name stands in.
unsafe extern "C" fn log(level: u8, app: Slice, message: Slice) {
    // SAFETY: both are lent for this call, as UTF-8.
    let (level, app, message) = unsafe { (level_of(level), app.text(), message.text()) };
    // A logger that panics has nowhere to report it.
    let _ = fault::catch(|| {
        if is_app_event_enabled(level, app, app) {
            let event = LogEvent { app: Some(app.into()), ..LogEvent::new(level, app, message) };
            log_app_event(event.about(RequestId::current().as_ref()));
        }
        Ok(())
    });
}

unsafe extern "C" fn log_event(event: Slice) {
    // SAFETY: it is lent for this call.
    let json = unsafe { event.bytes() };
    // As in `log`.
    let _ = fault::catch(|| Ok(serde_json::from_slice(json).map(log_app_event)?));
}

unsafe extern "C" fn export_span(span: Slice) {
    // SAFETY: it is lent for this call.
    let json = unsafe { span.bytes() };
    let _ = fault::catch(|| Ok(serde_json::from_slice(json).map(report_span)?));
}

extern "C" fn own_stack() -> Buffer {
    Buffer::new(fault::contain("naming a panic's frames", describe_own_stack))
}

extern "C" fn current_request() -> Buffer {
    RequestId::current().map_or(Buffer::NONE, |id| Buffer::new(id.encode(<[u8]>::to_vec)))
}

unsafe extern "C" fn header(request: *mut c_void, name: Slice, index: usize) -> Slice {
    // SAFETY: the request is lent until `handle` returns, and the name, as UTF-8, for this call.
    let (request, name) = unsafe { (*request.cast::<&Request>(), name.text()) };
    Slice::optional(request.head.header(name, index))
}

unsafe extern "C" fn describe(request: *mut c_void, part: u32, visit: Visit, visitor: *mut c_void) {
    // SAFETY: the request is lent until `handle` returns.
    let request = unsafe { *request.cast::<&Request>() };
    // SAFETY: the app's visitor lasts for this call, and the slices for the visit.
    let tell =
        |name: &str, value: &[u8]| unsafe { visit(visitor, Slice::new(name), Slice::new(value)) };
    match part {
        part::URI => tell("", request.uri().to_string().as_bytes()),
        part::HEADERS => {
            for (name, value) in request.headers() {
                tell(name.as_str(), value.as_bytes());
            }
        }
        part::META => request.head.meta().write_fields(tell),
        _ => {}
    }
}

unsafe extern "C" fn read(streaming: *mut c_void, chunk: &mut Buffer) -> Outcome {
    // SAFETY: the app owns the only handle on this body, and reads from one thread at a time.
    let body = unsafe { &mut *streaming.cast::<RequestBody>() };
    Outcome::of_io(|| {
        *chunk = body.next_piece()?.map_or(Buffer::NONE, Buffer::new);
        Ok(())
    })
}

unsafe extern "C" fn reply_header(reply: *mut c_void, name: Slice, value: Slice) {
    // SAFETY: the reply is the app's alone until `handle` returns; the slices last for this call.
    let (reply, name, value) =
        unsafe { (&mut *reply.cast::<Reply>(), name.bytes(), value.bytes()) };
    reply.edit(|response, library| {
        let value = HeaderValue::from_maybe_shared(library.keep(value))?;
        // Nearly every reply has this one, and comparing costs less than parsing.
        let name =
            if name == b"content-type" { CONTENT_TYPE } else { HeaderName::from_bytes(name)? };
        response.headers_mut().try_append(name, value)?;
        Ok(())
    });
}

unsafe extern "C" fn reply_body(reply: *mut c_void, status: u16, body: RawBody) {
    // SAFETY: as in `reply_header`.
    let (reply, lent) = unsafe { (&mut *reply.cast::<Reply>(), body.lent.bytes()) };
    reply.edit(|response, library| {
        *response.status_mut() = StatusCode::from_u16(status)?;
        *response.body_mut() = match body.kind {
            content::LENT => library.keep(lent).into(),
            content::GIVEN => body.given.into_bytes().into(),
            content::STREAM => stream(library, body.object),
            content::PUBLIC => Body::from_content(Content::Public(str::from_utf8(lent)?.into())),
            _ => return Err(Error::internal("the kind of this reply is too new for this server")),
        };
        Ok(())
    });
}

/// A body that the app's writer writes. On the app's side, the writer holds its instance.
fn stream(library: &'static Library, writer: Handle) -> Body {
    Body::stream(move |mut out| {
        let out: *mut &mut dyn Write = &raw mut out;
        // SAFETY: this closure owns the writer and runs once, and `out` outlives the call.
        unsafe { (library.table.write_body)(writer.pointer(), out.cast()) }.into_result()
    })
}

unsafe extern "C" fn reply_live(reply: *mut c_void, status: u16, live: ForeignLive) {
    // SAFETY: the reply is the app's alone until `handle` returns.
    let reply = unsafe { &mut *reply.cast::<Reply>() };
    reply.edit(|response, _| {
        *response.status_mut() = StatusCode::from_u16(status)?;
        *response.body_mut() = Body::from_content(Content::Live(Box::new(live.import())));
        Ok(())
    });
}

unsafe extern "C" fn write(out: *mut c_void, bytes: Slice) -> Outcome {
    // SAFETY: the writer is the app's alone until `write_body` returns; the bytes last for this call.
    let (out, bytes) = unsafe { (&mut *out.cast::<&mut dyn Write>(), bytes.get()) };
    Outcome::of_io(|| match bytes {
        Some(bytes) => out.write_all(bytes),
        None => out.flush(),
    })
}

unsafe extern "C" fn session(
    services: *mut c_void,
    operation: u32,
    id: Slice,
    changed: Slice,
    answer: &mut Buffer,
) -> Outcome {
    // SAFETY: the app holds the handle on its environment; the slices last for this call.
    let (environment, id, changed) =
        unsafe { (&*services.cast::<Environment>(), id.text(), changed.get()) };
    Outcome::of(|| {
        let data = environment.sessions.apply(SessionOp::decode(operation, id, changed)?)?;
        *answer = data.map_or(Buffer::NONE, Buffer::new);
        Ok(())
    })
}

unsafe extern "C" fn public_contains(services: *mut c_void, path: Slice) -> bool {
    // SAFETY: as in `session`.
    let (public, path) = unsafe { (&(*services.cast::<Environment>()).public, path.text()) };
    fault::contain("finding a file", || public.as_ref().is_some_and(|files| files.contains(path)))
}

unsafe extern "C" fn public_open(
    services: *mut c_void,
    path: Slice,
    descriptor: &mut c_int,
) -> Outcome {
    // SAFETY: as in `session`.
    let (public, path) = unsafe { (&(*services.cast::<Environment>()).public, path.text()) };
    Outcome::of_io(|| {
        *descriptor = public.as_ref().ok_or(ErrorKind::NotFound)?.open(path)?.into_raw_fd();
        Ok(())
    })
}
