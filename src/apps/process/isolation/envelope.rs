//! Carries to a child, in one header, all of a request that a hop of HTTP/1.1 would lose.
//!
//! The server always writes that header itself. One that a client sent travels inside it, like any
//! other header that cannot go as it is, and so reaches the app as mere text.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use serde::{Deserialize, Serialize};

use crate::api::{CleanPath, Error, Peer, Result, User};
use crate::apps::proxy::HopHeaders;
use crate::exchange::Exchange;

const ENVELOPE: HeaderName = HeaderName::from_static("quaycat-envelope");

/// The child's connector takes 100 headers, some of which the proxy adds. More go inside.
const MOST_OPEN_HEADERS: usize = 90;

const VERSIONS: [Version; 3] = [Version::HTTP_11, Version::HTTP_10, Version::HTTP_2];

/// Written as a list, since it goes with every request.
#[derive(Serialize, Deserialize)]
struct Envelope(Sender, Target, Vec<(String, String)>);

/// The address, whether it used TLS, its certificate in Base64, and the user's name and roles.
#[derive(Serialize, Deserialize)]
struct Sender(Option<SocketAddr>, bool, Option<String>, Option<(String, Vec<String>)>);

/// The place in [`VERSIONS`], the target if it is absolute, whether there is a `Host`, and whether
/// a `%25` in the path is decoded.
#[derive(Serialize, Deserialize)]
struct Target(usize, Option<String>, bool, bool);

/// Adds the envelope, in the server.
pub fn seal(exchange: &mut Exchange) {
    let Exchange { head, path, peer, .. } = exchange;
    let sender = Sender(
        peer.address,
        peer.secure,
        peer.certificate.as_ref().map(|der| BASE64_STANDARD.encode(der)),
        peer.user.as_ref().map(|user| (user.name.clone(), user.roles.clone())),
    );
    let target = Target(
        VERSIONS.iter().position(|known| *known == head.version).unwrap_or(0),
        head.uri.authority().map(|_| head.uri.to_string()),
        head.headers.contains_key(HOST),
        path.as_str().contains('%') && CleanPath::parse(head.uri.path()).as_ref() == Ok(path),
    );
    let hops = head.extensions.remove::<HopHeaders>().unwrap_or_default();
    let mut enclosed: Vec<_> = hops.0.iter().map(|(name, value)| as_text(name, value)).collect();
    enclose_headers(&mut head.headers, &mut enclosed);
    let json = serde_json::to_vec(&Envelope(sender, target, enclosed)).unwrap_or_default();
    // Neither step can fail, and a request without an envelope would be refused.
    let value = HeaderValue::try_from(BASE64_STANDARD.encode(json));
    head.headers.extend(value.map(|value| (ENVELOPE, value)));
}

/// Takes the envelope off, in the child, whose connector must keep encoded slashes.
pub fn open(exchange: &mut Exchange) -> Result<()> {
    let Exchange { head, path, peer, .. } = exchange;
    let sealed = head.headers.remove(ENVELOPE).ok_or_else(|| Error::bad_request("no envelope"))?;
    let Envelope(sender, target, enclosed) =
        serde_json::from_slice(&BASE64_STANDARD.decode(sealed)?)?;
    let Sender(address, secure, certificate, user) = sender;
    let certificate = certificate.map(|text| BASE64_STANDARD.decode(text)).transpose()?;
    let user = user.map(|(name, roles)| Arc::new(User { name, roles }));
    *peer = Peer { address, secure, certificate: certificate.map(Arc::from), user };

    let Target(version, uri, has_host, is_decoded) = target;
    head.version = VERSIONS.get(version).copied().unwrap_or_default();
    if let Some(uri) = uri {
        head.uri = uri.try_into()?;
    }
    if is_decoded {
        *path = CleanPath::parse(head.uri.path())?;
    }
    let proxys_own = [CONNECTION, UPGRADE, CONTENT_LENGTH, TRANSFER_ENCODING];
    for name in proxys_own.into_iter().chain((!has_host).then_some(HOST)) {
        head.headers.remove(name);
    }
    for (name, value) in enclosed {
        let bytes: Vec<u8> = value.chars().map(|letter| letter as u8).collect();
        head.headers.append(HeaderName::try_from(name)?, HeaderValue::from_bytes(&bytes)?);
    }
    Ok(())
}

/// Moves the headers that the proxy would drop or write anew.
fn enclose_headers(headers: &mut HeaderMap, enclosed: &mut Vec<(String, String)>) {
    let is_crowded = headers.len() > MOST_OPEN_HEADERS;
    let is_enclosed = |name: &&HeaderName| {
        (is_crowded && *name != HOST) || [ENVELOPE, EXPECT, CONTENT_LENGTH].contains(name)
    };
    let names: Vec<HeaderName> = headers.keys().filter(is_enclosed).cloned().collect();
    for name in names {
        enclosed.extend(headers.get_all(&name).iter().map(|value| as_text(&name, value)));
        headers.remove(name);
    }
}

/// A value need not be UTF-8, so each byte becomes one character.
fn as_text(name: &HeaderName, value: &HeaderValue) -> (String, String) {
    (name.as_str().into(), value.as_bytes().iter().copied().map(char::from).collect())
}
