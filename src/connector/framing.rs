//! The container owns a reply's framing: its length, whether it has a body, and the close.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderValue, StatusCode, Version};
use http_body::Body;

use crate::exchange::headers;
use crate::exchange::{Response, ResponseBody};

/// Leaves hyper a body whose size hint is the whole truth, or, for HEAD, the length of the GET.
pub(super) fn settle_length(reply: &mut Response, is_head: bool) {
    reply.headers_mut().remove(TRANSFER_ENCODING);
    let declared = reply.headers_mut().remove(CONTENT_LENGTH);
    let status = reply.status();
    if matches!(status.as_u16(), 100..200 | 204 | 205 | 304) {
        *reply.body_mut() = ResponseBody::default();
    } else if is_head {
        let is_length =
            |value: &HeaderValue| value.to_str().is_ok_and(|text| text.parse::<u64>().is_ok());
        let length = match std::mem::take(reply.body_mut()).size_hint().exact() {
            // A handler may answer HEAD with just the length.
            Some(0) => declared.filter(is_length).or(Some(0.into())),
            actual => actual.map(HeaderValue::from),
        };
        reply.headers_mut().extend(length.map(|length| (CONTENT_LENGTH, length)));
    }
}

/// Whether only an upgrade could follow this status.
pub(super) fn is_interim(status: StatusCode, has_protocol: bool) -> bool {
    status.is_informational() && !(status == StatusCode::SWITCHING_PROTOCOLS && has_protocol)
}

/// Whether the reply itself asks for the connection to be closed.
pub(super) fn asks_to_close(reply: &Response) -> bool {
    headers::has_token(reply.headers(), CONNECTION, "close")
}

/// Makes this reply an HTTP/1 connection's last.
pub(super) fn close_after(reply: &mut Response, version: Version) {
    // hyper adds `keep-alive` for an HTTP/1.0 client unless the reply is HTTP/1.0 too.
    *reply.version_mut() = version;
    reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
}
