//! The container's table: what a native app can ask of it.
//!
//! Each opaque pointer is one that `native` gave out, and each slice is lent for the call. Whatever
//! could panic runs inside a catch, because unwinding into the app would abort the process.

use std::ffi::{c_int, c_void};
use std::io::{ErrorKind, Write};
use std::os::fd::IntoRawFd;

use http::{HeaderName, HeaderValue, StatusCode};
use log::Level;

use super::library::Library;
use super::native;
use crate::api::abi::{Buffer, ForeignLive, HostTable, Outcome, Payload, Preamble, Slice, Visit};
use crate::api::abi::{Call, Settings, content, part, session};
use crate::api::fault::{self, OneLine};
use crate::api::{Body, Content, Environment, Error, Request, RequestBody, Response, Result};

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
    settings_size: size_of::<Settings>(),
    call_size: size_of::<Call>(),
};

/// The reply, as the app hands it over.
pub(super) struct Draft {
    library: &'static Library,
    response: Response,
    failure: Option<Error>,
}

impl Draft {
    pub fn new(library: &'static Library) -> Self {
        Self { library, response: Response::default(), failure: None }
    }

    pub fn finish(self) -> Result<Response> {
        self.failure.map_or(Ok(self.response), Err)
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Response, &'static Library) -> Result<()>) {
        if let Err(error) = edit(&mut self.response, self.library) {
            self.failure = Some(error);
        }
    }
}

fn level_of(number: u8) -> Level {
    Level::iter().find(|&level| level as u8 == number).unwrap_or(Level::Trace)
}

extern "C" fn log_enabled(level: u8) -> bool {
    fault::catch(|| Ok(log::log_enabled!(target: "app", level_of(level)))).unwrap_or(false)
}

unsafe extern "C" fn log(level: u8, app: Slice, message: Slice) {
    // SAFETY: both are lent for this call, as UTF-8.
    let (app, message) = unsafe { (app.text(), message.text()) };
    // A logger that panics has nowhere to report it.
    let _ = fault::catch(|| {
        log::log!(target: "app", level_of(level), "{}: {}", OneLine(app), OneLine(message));
        Ok(())
    });
}

unsafe extern "C" fn header(request: *mut c_void, name: Slice, index: usize) -> Slice {
    // SAFETY: the request is lent until `handle` returns, and the name, as UTF-8, for this call.
    let (request, name) = unsafe { (&*request.cast::<Request>(), name.text()) };
    Slice::optional(request.headers().get_all(name).iter().nth(index))
}

unsafe extern "C" fn describe(request: *mut c_void, part: u32, visit: Visit, visitor: *mut c_void) {
    // SAFETY: the request is lent until `handle` returns.
    let request = unsafe { &*request.cast::<Request>() };
    // SAFETY: the app's visitor lasts for this call, and the slices for the visit.
    let tell =
        |name: &str, value: &[u8]| unsafe { visit(visitor, Slice::new(name), Slice::new(value)) };
    match part {
        part::URI => tell("", request.uri().to_string().as_bytes()),
        part::HEADERS => {
            request
                .headers()
                .iter()
                .for_each(|(name, value)| tell(name.as_str(), value.as_bytes()));
        }
        part::PEER => {
            let peer = request.peer();
            if let Some(address) = peer.address {
                tell("address", address.to_string().as_bytes());
            }
            if peer.secure {
                tell("secure", b"");
            }
            if let Some(certificate) = &peer.certificate {
                tell("certificate", certificate);
            }
            if let Some(user) = &peer.user {
                tell("user", user.name.as_bytes());
                user.roles.iter().for_each(|role| tell("role", role.as_bytes()));
            }
        }
        _ => {}
    }
}

unsafe extern "C" fn read(arriving: *mut c_void, piece: &mut Buffer) -> Outcome {
    // SAFETY: the app owns the only handle on this body, and reads from one thread at a time.
    let body = unsafe { &mut *arriving.cast::<RequestBody>() };
    Outcome::of_io(|| {
        *piece = body.next_piece()?.map_or(Buffer::NONE, Buffer::new);
        Ok(())
    })
}

unsafe extern "C" fn reply_header(reply: *mut c_void, name: Slice, value: Slice) {
    // SAFETY: the draft is the app's alone until `handle` returns; the slices last for this call.
    let (draft, name, value) =
        unsafe { (&mut *reply.cast::<Draft>(), name.bytes(), value.bytes()) };
    draft.edit(|response, library| {
        let value = HeaderValue::from_maybe_shared(library.keep(value))?;
        response.headers_mut().try_append(HeaderName::from_bytes(name)?, value)?;
        Ok(())
    });
}

unsafe extern "C" fn reply_body(reply: *mut c_void, status: u16, body: Payload) {
    // SAFETY: as in `reply_header`.
    let (draft, lent) = unsafe { (&mut *reply.cast::<Draft>(), body.lent.bytes()) };
    draft.edit(|response, library| {
        *response.status_mut() = StatusCode::from_u16(status)?;
        *response.body_mut() = match body.kind {
            content::LENT => library.keep(lent).into(),
            content::GIVEN => body.given.into_bytes().into(),
            content::STREAM => native::stream(library, body.object),
            content::PUBLIC => Body::from_content(Content::Public(str::from_utf8(lent)?.into())),
            _ => {
                return Err(Error::internal(
                    "the app's reply is of a kind too new for this server",
                ));
            }
        };
        Ok(())
    });
}

unsafe extern "C" fn reply_live(reply: *mut c_void, status: u16, live: ForeignLive) {
    // SAFETY: the draft is the app's alone until `handle` returns.
    let draft = unsafe { &mut *reply.cast::<Draft>() };
    draft.edit(|response, _| {
        *response.status_mut() = StatusCode::from_u16(status)?;
        *response.body_mut() = Body::from_content(Content::Live(Box::new(live.import())));
        Ok(())
    });
}

unsafe extern "C" fn write(out: *mut c_void, bytes: Slice) -> Outcome {
    // SAFETY: the writer is the app's alone until `produce` returns; the bytes last for this call.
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
    let store = &environment.sessions;
    Outcome::of(|| {
        let data = match operation {
            session::OPEN => store.open(id)?,
            session::PEEK => store.peek(id)?,
            session::CREATE => Some(store.create()?.into()),
            session::RENEW => Some(store.renew(id)?.into()),
            session::CLOSE => store.close(id, changed).map(|()| None)?,
            session::DESTROY => store.destroy(id).map(|()| None)?,
            _ => return Err(Error::internal("that session operation is too new for this server")),
        };
        *answer = data.map_or(Buffer::NONE, Buffer::new);
        Ok(())
    })
}

unsafe extern "C" fn public_contains(services: *mut c_void, path: Slice) -> bool {
    // SAFETY: as in `session`.
    let (public, path) = unsafe { (&(*services.cast::<Environment>()).public, path.text()) };
    fault::catch(|| Ok(public.as_ref().is_some_and(|public| public.contains(path))))
        .unwrap_or(false)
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
