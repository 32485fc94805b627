//! The entry points of a native app, and the macro that exports them.
//!
//! Every one that can reach the app's own code runs inside [`Outcome::of`], which stops panics.

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use http::Method;

use super::host::{self, LentHead, Output, Services, host};
use super::{AppTable, Buffer, ForeignLive, Growable, HTTP_VERSIONS, Handle, HostTable, Outcome};
use super::{Preamble, RawBody, RawEnvironment, RawRequest, Slice, content};
use crate::api::{App, BodyWriter, Content, Environment, Error, IndexFiles, Instance};
use crate::api::{Request, Response, fault, start_app};

/// Up to this size, copying a body costs less than handing it over.
const COPIED_UP_TO: usize = 2048;

/// Makes this library a native app, given a function that returns its [`App`](crate::App).
///
/// ```
/// use quaycat::{App, reply};
///
/// fn app() -> App {
///     App::new().get("/", |_| Ok(reply::text("Hello")))
/// }
///
/// quaycat::export_app!(app);
/// ```
///
/// The crate's type must be `cdylib`, and it must not set `panic = "abort"`.
#[macro_export]
macro_rules! export_app {
    ($app:expr) => {
        #[cfg(panic = "abort")]
        ::core::compile_error!(
            "a native app must unwind: with panic = \"abort\", one panic would end the whole server"
        );

        const _: () = {
            #[unsafe(export_name = "quaycat_app")]
            extern "C" fn quaycat_entry() -> &'static $crate::abi::AppTable {
                $crate::abi::app_table($app)
            }
        };
    };
}

static APP: OnceLock<fn() -> App> = OnceLock::new();

/// The table of this library, which serves `app`.
pub fn app_table(app: fn() -> App) -> &'static AppTable {
    const PREAMBLE: Preamble = Preamble::of::<AppTable>();
    APP.get_or_init(|| app);
    &AppTable { preamble: PREAMBLE, start, has_route, handle, write_body, stop: Some(stop) }
}

/// What the container's handle on an instance points to.
type Exported = Box<dyn Instance>;

unsafe extern "C" fn start(
    host: *const Preamble,
    raw: *const RawEnvironment,
    services: Handle,
    instance: &mut Handle,
) -> Outcome {
    Outcome::of(|| {
        // SAFETY: a table of any version starts with a preamble.
        let table: HostTable =
            unsafe { Preamble::read(host, "the server", "the app") }.map_err(Error::internal)?;
        // SAFETY: the table gives the size of the environment, which is lent for this call.
        let environment =
            unsafe { environment(&RawEnvironment::read(raw, table.environment_size), services) };
        host::connect(table, &environment.name);
        let app = APP.get().expect("only `app_table` gives out this entry");
        *instance = Handle::new::<Exported>(start_app(app(), environment)?);
        Ok(())
    })
}

/// # Safety
/// Everything that `raw` points to must be alive.
unsafe fn environment(raw: &RawEnvironment, handle: Handle) -> Environment {
    // SAFETY: the caller's promise, and `RawEnvironment` says which slices are UTF-8.
    unsafe {
        let welcome = std::slice::from_raw_parts(raw.welcome, raw.welcome_count).iter();
        let services = Arc::new(Services(handle));
        let folder = |path: Slice| OsStr::from_bytes(path.bytes()).into();
        let params = std::slice::from_raw_parts(raw.params, raw.param_count).iter();
        Environment {
            name: raw.name.text().into(),
            context_path: raw.context_path.text().into(),
            params: params.map(|[name, value]| (name.text().into(), value.text().into())).collect(),
            root: folder(raw.root),
            data_dir: folder(raw.data_dir),
            temp_dir: folder(raw.temp_dir),
            public: Some(services.clone()),
            sessions: services,
            index_files: IndexFiles {
                welcome: welcome.map(|name| name.text().into()).collect(),
                fallback: raw.fallback.get().map(|_| raw.fallback.text().into()),
            },
        }
    }
}

unsafe extern "C" fn has_route(instance: *mut c_void, path: Slice) -> bool {
    // SAFETY: the container holds the handle that `start` made, and lends UTF-8 for this call.
    let (app, path) = unsafe { (&*instance.cast::<Exported>(), path.text()) };
    // If in doubt, the filters must get their say.
    fault::catch(|| Ok(app.has_route(path))).unwrap_or(true)
}

unsafe extern "C" fn stop(instance: *mut c_void) -> Outcome {
    Outcome::of(|| {
        // SAFETY: the container holds the handle that `start` made.
        unsafe { &*instance.cast::<Exported>() }.stop();
        Ok(())
    })
}

unsafe extern "C" fn handle(
    instance: *mut c_void,
    raw: *const RawRequest,
    whole: Buffer,
    streaming: Handle,
) -> Outcome {
    Outcome::of(|| {
        // SAFETY: the container holds the handle that `start` made, and its table gives the size
        // of what it lends for this call.
        let (instance, raw) =
            unsafe { (&*instance.cast::<Exported>(), RawRequest::read(raw, host().request_size)) };
        let RawRequest { reply, method, context_length, version, .. } = raw;
        let version = HTTP_VERSIONS.get(usize::from(version)).copied().unwrap_or_default();
        let body = if streaming.is_none() {
            whole.into_bytes().into()
        } else {
            host::streaming_body(streaming)
        };
        // SAFETY: the method is lent for this call. The head ends with `request`, below: app code
        // sees that only as an unsized `Request`, which it cannot move, swap or replace.
        let (method, head) = unsafe { (Method::from_bytes(method.bytes())?, LentHead::new(raw)) };
        let mut request = Request::new(head, method, version, context_length, body);
        send(reply, instance.handle(&mut request)?);
        Ok(())
    })
}

fn send(reply: *mut c_void, response: Response) {
    let host = host();
    for (name, value) in response.headers() {
        // SAFETY: the reply is lent until `handle` returns, and the slices outlive this call.
        unsafe { (host.reply_header)(reply, Slice::new(name), Slice::new(value)) };
    }
    let status = response.status().as_u16();
    let finish = |kind, lent, given, object| {
        // SAFETY: as above.
        unsafe { (host.reply_body)(reply, status, RawBody { kind, lent, given, object }) };
    };
    let (no_slice, no_buffer, no_handle) = (Slice::NONE, Buffer::NONE, Handle::NONE);
    match response.into_body().into_content() {
        Content::Full(bytes) if bytes.len() <= COPIED_UP_TO => {
            finish(content::LENT, Slice::new(&bytes), no_buffer, no_handle);
        }
        Content::Full(bytes) => finish(content::GIVEN, no_slice, Buffer::new(bytes), no_handle),
        Content::Stream(it) => finish(content::STREAM, no_slice, no_buffer, Handle::new(Some(it))),
        Content::Public(path) => finish(content::PUBLIC, Slice::new(&path), no_buffer, no_handle),
        // SAFETY: the reply is lent until `handle` returns.
        Content::Live(live) => unsafe {
            (host.reply_live)(reply, status, ForeignLive::export(*live));
        },
    }
}

unsafe extern "C" fn write_body(writer: *mut c_void, out: *mut c_void) -> Outcome {
    // SAFETY: the container holds the only handle on what `send` made.
    let writer = unsafe { &mut *writer.cast::<Option<BodyWriter>>() }.take();
    Outcome::of(|| writer.map_or(Ok(()), |write| write(&mut Output(out))))
}
