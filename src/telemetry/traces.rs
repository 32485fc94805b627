//! Makes a request a span: the `[telemetry]` section, W3C's trace context, and the server's spans.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use http::header::{HOST, USER_AGENT};
use http::{HeaderMap, HeaderName, Method, StatusCode, Version, request};

use super::exporter::SPAN_EXPORTER;
use super::otlp::{Collector, ServerSpan, encode_span};
use super::subscriber::report_span;
use crate::api::logging::{FieldList, SpanData, unix_nanos};
use crate::api::{Peer, RequestId, TraceContext, random_id};
use crate::config::{self, Table};
use crate::exchange::headers::split_port;

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
/// What W3C has every hop carry. A longer `tracestate` is passed on, but not exported.
const MAX_TRACE_STATE: usize = 512;

/// The `[telemetry]` section.
pub struct TracingConfig {
    collector: Option<Collector>,
    service_name: String,
    sample_one_in: u32,
}

impl TracingConfig {
    /// Reads the section.
    pub fn read(table: &mut Table) -> config::Result<Self> {
        Ok(Self {
            collector: table.get("otlp")?,
            service_name: table.get_or("service_name", "quaycat".to_owned())?,
            sample_one_in: table.count("sample_one_in", 1, 1..=1_000_000)? as u32,
        })
    }

    /// Does what can fail, before the section is applied.
    pub fn prepare(&self) -> io::Result<()> {
        if self.collector.is_some() { SPAN_EXPORTER.start() } else { Ok(()) }
    }
}

/// Begins the spans of one server's requests.
#[derive(Default)]
pub(super) struct Tracer {
    /// Zero while tracing is off.
    sample_one_in: AtomicU32,
}

impl Tracer {
    pub fn install(&self, config: &TracingConfig) {
        let TracingConfig { collector, service_name, sample_one_in } = config;
        SPAN_EXPORTER.redirect(collector.clone().map(|to| (to, service_name.clone())));
        self.sample_one_in.store(if collector.is_some() { *sample_one_in } else { 0 }, Relaxed);
    }

    /// Gives the request its place in a trace, and its span if that trace is sampled.
    #[inline]
    pub(super) fn begin(
        &self,
        head: &request::Parts,
        peer: &Peer,
        id: &mut RequestId,
    ) -> Option<Box<RequestSpan>> {
        match self.sample_one_in.load(Relaxed) {
            0 => None,
            one_in => RequestSpan::begin(head, peer, id, one_in),
        }
    }
}

/// A request's own span, with the attributes of the HTTP semantic conventions.
pub(super) struct RequestSpan {
    data: SpanData,
    trace_state: String,
}

impl RequestSpan {
    #[inline(never)]
    fn begin(
        head: &request::Parts,
        peer: &Peer,
        id: &mut RequestId,
        sample_one_in: u32,
    ) -> Option<Box<Self>> {
        let remote = remote_context(&head.headers);
        let parent = remote.unwrap_or_else(|| TraceContext {
            trace_id: (u128::from(random_id()) << 64) | u128::from(random_id()),
            span_id: 0,
            is_sampled: random_id().is_multiple_of(sample_one_in.into()),
        });
        let context = TraceContext { span_id: random_id(), ..parent };
        id.set_trace(context);
        if !context.is_sampled {
            return None;
        }
        let states = head.headers.get_all(TRACESTATE).into_iter().flat_map(|it| it.to_str());
        let trace_state = Some(Vec::from_iter(states).join(","))
            .filter(|state| remote.is_some() && state.len() <= MAX_TRACE_STATE);
        let data = SpanData {
            name: if is_known(&head.method) { head.method.as_str() } else { "HTTP" }.into(),
            context,
            parent_id: parent.span_id,
            start: unix_nanos(),
            end: 0,
            attributes: request_attributes(head, peer, id),
        };
        Some(Box::new(Self { data, trace_state: trace_state.unwrap_or_default() }))
    }

    #[inline(never)]
    pub fn set_app(&mut self, name: &str) {
        self.data.attributes.set("quaycat.app", name);
    }

    /// A request with no status was abandoned by its client, which is no error of the server's.
    #[inline(never)]
    pub fn finish(&mut self, status: Option<StatusCode>) {
        let Self { data, trace_state } = self;
        data.end = unix_nanos();
        if let Some(status) = status {
            data.attributes.set("http.response.status_code", status.as_u16());
        }
        let error = status.filter(|status| status.as_u16() >= 500);
        if let Some(status) = error {
            data.attributes.set("error.type", status.as_str());
        }
        let server = ServerSpan { trace_state, is_error: error.is_some() };
        SPAN_EXPORTER.push(&encode_span(data, Some(server)));
    }
}

/// A client can make up any number of others, which would each become a span's name.
fn is_known(method: &Method) -> bool {
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"]
        .contains(&method.as_str())
}

/// They leave out the query, and every header but `Host` and `User-Agent`.
fn request_attributes(head: &request::Parts, peer: &Peer, id: &RequestId) -> FieldList {
    let mut attributes = FieldList::default();
    if is_known(&head.method) {
        attributes.set("http.request.method", head.method.as_str());
    } else {
        attributes.set("http.request.method", "_OTHER");
        attributes.set("http.request.method_original", head.method.as_str());
    }
    // A path parameter may be a session's id, as `;jsessionid=` is.
    attributes.set("url.path", head.uri.path().split(';').next());
    attributes.set("url.scheme", if peer.secure { "https" } else { "http" });
    let version = match head.version {
        Version::HTTP_10 => "1.0",
        Version::HTTP_2 => "2",
        Version::HTTP_3 => "3",
        _ => "1.1",
    };
    attributes.set("network.protocol.version", version);
    if let Some(host) = head.headers.get(HOST) {
        let (name, port) = split_port(host.as_bytes());
        attributes.set("server.address", String::from_utf8_lossy(name));
        let port = String::from_utf8_lossy(port).parse::<u16>();
        attributes.set("server.port", port.unwrap_or(if peer.secure { 443 } else { 80 }));
    }
    if let Some(address) = peer.address {
        attributes.set("client.address", address.ip().to_canonical().to_string());
    }
    if let Some(agent) = head.headers.get(USER_AGENT) {
        attributes.set("user_agent.original", String::from_utf8_lossy(agent.as_bytes()));
    }
    attributes.set("quaycat.request_id", id.to_string());
    attributes
}

/// The caller's span, if the request has one valid `traceparent`.
pub fn remote_context(headers: &HeaderMap) -> Option<TraceContext> {
    let mut values = headers.get_all(TRACEPARENT).into_iter();
    let value = values.next().filter(|_| values.next().is_none())?;
    let mut parts = value.to_str().ok()?.split('-');
    let mut hex = |length: usize| {
        let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let digits = parts.next().filter(|it| it.len() == length && it.bytes().all(is_hex))?;
        u128::from_str_radix(digits, 16).ok()
    };
    let (version, trace_id, span_id, flags) = (hex(2)?, hex(32)?, hex(16)? as u64, hex(2)?);
    // A later version may add parts.
    let is_readable = version != 0xff && (version > 0 || parts.next().is_none());
    let context = TraceContext { trace_id, span_id, is_sampled: flags & 1 == 1 };
    (is_readable && trace_id != 0 && span_id != 0).then_some(context)
}

/// The `traceparent` that makes `span` the parent.
pub fn traceparent(span: TraceContext) -> String {
    format!("00-{:032x}-{:016x}-{:02x}", span.trace_id, span.span_id, u8::from(span.is_sampled))
}

/// A stage of a request, as a child of its span. Dropping it ends it.
pub struct StageSpan(SpanData);

impl StageSpan {
    /// The wait for a thread, or for an async app to take the request.
    #[inline]
    pub fn queue(id: &RequestId) -> Option<Box<Self>> {
        Self::begin("queue", id.trace()?)
    }

    /// The app's own work, until it has a response.
    #[inline]
    pub fn handler(id: &RequestId) -> Option<Box<Self>> {
        Self::begin("handler", id.trace()?)
    }

    #[inline(never)]
    fn begin(name: &str, parent: TraceContext) -> Option<Box<Self>> {
        parent.is_sampled.then(|| {
            Box::new(Self(SpanData {
                name: name.into(),
                context: TraceContext { span_id: random_id(), ..parent },
                parent_id: parent.span_id,
                start: unix_nanos(),
                ..SpanData::default()
            }))
        })
    }
}

impl Drop for StageSpan {
    fn drop(&mut self) {
        report_span(SpanData { end: unix_nanos(), ..std::mem::take(&mut self.0) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_traceparent_is_continued() {
        const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let read = |values: &[&str]| {
            let headers = values.iter().map(|value| (TRACEPARENT, value.parse().unwrap()));
            remote_context(&headers.collect()).map(traceparent)
        };
        assert_eq!(read(&[VALID]).as_deref(), Some(VALID));
        assert_eq!(read(&[&format!("cc{}-more", &VALID[2..])]).as_deref(), Some(VALID));
        assert_eq!(read(&[&VALID.replace("-01", "-02")]), Some(VALID.replace("-01", "-00")));
        assert_eq!(read(&[VALID, VALID]), None);
        for wrong in [
            format!("{VALID}-more"),
            VALID.replace("00-", "ff-"),
            VALID.to_uppercase(),
            VALID.replace("-0a", "-+a"),
            VALID.replace("b7ad6b7169203331", &"0".repeat(16)),
            VALID[..52].into(),
        ] {
            assert_eq!(read(&[&wrong]), None, "{wrong}");
        }
    }
}
