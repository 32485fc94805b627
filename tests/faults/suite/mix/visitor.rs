//! A client that makes requests at random, and judges each answer by what was going on meanwhile.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;

use super::apps::{App, FILES, GUARDED, SECRET, content};
use super::client::{Client, Request};
use crate::suite::requests::{HELLO, multipart};
use crate::suite::results::{Expected, Results};
use crate::support::Reply;

/// Guarded files, by several spellings, and the file that only a broken version has.
const FORBIDDEN: [&str; 4] =
    ["private/file.txt", "x/../private/file.txt", "%70rivate/file.txt", "unreleased.txt"];

pub struct Visitor<'a> {
    client: Client,
    random: Rng,
    results: &'a Results,
    /// The app that it has a session with.
    home: &'a App,
    jar: &'a mut CookieJar,
}

/// What a visitor keeps through a restart of the server.
#[derive(Default)]
pub struct CookieJar {
    session: Option<Session>,
    /// The cookies of the sessions that it has logged out of.
    logged_out: Vec<String>,
}

struct Session {
    cookie: String,
    /// The count that was last answered.
    count: u64,
    /// How many requests since then may have been counted without an answer.
    unanswered: u64,
}

impl<'a> Visitor<'a> {
    /// Of four seeds in a row, two give a visitor that speaks HTTP/2.
    pub fn new(
        address: SocketAddr,
        seed: u64,
        results: &'a Results,
        home: &'a App,
        jar: &'a mut CookieJar,
    ) -> Self {
        let (client, random) = (Client::new(address, seed % 4 < 2), Rng::with_seed(seed));
        Self { client, random, results, home, jar }
    }

    pub fn visit(&mut self, apps: &[App]) {
        let (app, home) = (&apps[self.random.usize(..apps.len())], self.home);
        let size = self.random.usize(1..700_000);
        let stream = Request::get(format!("stream?bytes={size}"));
        let pause = Duration::from_millis(self.random.u64(..1000));
        let cancelled = |request| Request { is_cancelled: true, pause: pause / 200, ..request };
        match self.random.u32(..200) {
            0 => self.fetch_file(app, FILES[1], pause),
            1 => self.expect(home, Request { pause, ..stream }, &vec![b'x'; size]),
            2..4 => self.fetch_file(app, FILES[1], Duration::ZERO),
            4..8 => _ = self.ask(app, cancelled(Request::get(FILES[1].0))),
            8..12 => _ = self.ask(home, cancelled(stream)),
            12..14 => self.expect_refusal(home, "panic", &[500]),
            14..20 => {
                let header = Some(("content-type", "multipart/form-data; boundary=edge".into()));
                let body = multipart(2, "a", size);
                self.expect(home, Request { header, body, ..Request::get("parts") }, b"2");
            }
            20..26 => self.expect(home, stream, &vec![b'x'; size]),
            26..40 => {
                let body: Vec<u8> = (0..=size / 100).map(|_| self.random.u8(..)).collect();
                self.expect(home, Request { body: body.clone(), ..Request::get("echo") }, &body);
            }
            40..50 => {
                let outcome = self.client.ask(&Request::get("/bench/sleep?ms=10"));
                self.results.record(&outcome, Expected::body(HELLO));
            }
            50..90 => {
                let path = FORBIDDEN[self.random.usize(..FORBIDDEN.len())];
                self.expect_refusal(app, path, &[403, 404]);
            }
            90..94 => self.log_out(),
            94..100 => self.try_old_cookie(),
            100..140 => self.count_in_session(),
            _ => self.fetch_file(app, FILES[0], Duration::ZERO),
        }
    }

    /// Checks its session and a logout again, as after a restart.
    pub fn come_back(&mut self) {
        self.count_in_session();
        self.try_old_cookie();
    }

    /// Gives the outcome, and the ends that are allowed besides the right one.
    fn ask(&mut self, app: &App, mut request: Request) -> (io::Result<Reply>, Expected<'static>) {
        let joint = if request.target.contains('?') { '&' } else { '?' };
        request.target = format!("/{}/{}{joint}token={SECRET}", app.name, request.target);
        let (kills, undeploys) = (app.kills.load(SeqCst), app.undeploys.load(SeqCst));
        let outcome = self.client.ask(&request);
        let is_leak =
            outcome.as_ref().is_ok_and(|reply| reply.body.starts_with(GUARDED.as_bytes()));
        self.results.require(!is_leak, format_args!("{} was served", request.target));
        let allowed = if kills % 2 == 1 || app.kills.load(SeqCst) != kills {
            Expected::refusal(&[502, 503]).or_cut()
        } else if undeploys % 2 == 1 || app.undeploys.load(SeqCst) != undeploys {
            Expected::refusal(&[404, 503])
        } else {
            Expected::default()
        };
        (outcome, allowed)
    }

    #[track_caller]
    fn expect(&mut self, app: &App, request: Request, body: &[u8]) {
        let (outcome, allowed) = self.ask(app, request);
        self.results.record(&outcome, allowed.or_body(body));
    }

    #[track_caller]
    fn expect_refusal(&mut self, app: &App, path: &str, statuses: &[u16]) {
        let (outcome, allowed) = self.ask(app, Request::get(path));
        let is_refused = outcome.as_ref().is_ok_and(|reply| statuses.contains(&reply.status));
        self.results
            .record(&outcome, if is_refused { Expected::refusal(statuses) } else { allowed });
    }

    /// The whole file must be of one version, which is no older than the one that was serving.
    fn fetch_file(&mut self, app: &App, (name, size): (&str, usize), pause: Duration) {
        let oldest = app.serving.load(SeqCst);
        let (outcome, allowed) = self.ask(app, Request { pause, ..Request::get(name) });
        let start = outcome.as_ref().ok().and_then(|reply| reply.body.first_chunk());
        let version = start.map_or(0, |bytes| u64::from_be_bytes(*bytes)).max(oldest);
        self.results.record(&outcome, allowed.or_body(&content(version, size)));
    }

    fn with_cookie(path: &str, cookie: Option<&String>) -> Request {
        Request { header: cookie.map(|cookie| ("cookie", cookie.clone())), ..Request::get(path) }
    }

    fn count_in_session(&mut self) {
        let request = Self::with_cookie("session", self.jar.session.as_ref().map(|it| &it.cookie));
        let (outcome, allowed) = self.ask(self.home, request);
        let (least, most) = self
            .jar
            .session
            .as_ref()
            .map_or((1, 1), |it| (it.count + 1, it.count + 1 + it.unanswered));
        let answered = outcome.as_ref().ok().and_then(|reply| reply.text().parse().ok());
        let count = answered.unwrap_or(least).clamp(least, most);
        let is_right = self.results.record(&outcome, allowed.or_body(&count.to_string()));
        match (&mut self.jar.session, outcome) {
            (Some(session), _) if is_right => (session.count, session.unanswered) = (count, 0),
            (Some(session), _) => session.unanswered += 1,
            (None, Ok(reply)) if is_right => {
                let cookie = reply.header("set-cookie").unwrap().split(';').next().unwrap().into();
                self.jar.session = Some(Session { cookie, count, unanswered: 0 });
            }
            (None, _) => {}
        }
    }

    fn log_out(&mut self) {
        let Some(Session { cookie, .. }) = self.jar.session.take() else { return };
        let (outcome, allowed) =
            self.ask(self.home, Self::with_cookie("session?logout", Some(&cookie)));
        // The count in the reply is not what is being checked.
        let count = outcome.as_ref().map(Reply::text).unwrap_or_default();
        if self.results.record(&outcome, allowed.or_body(&count)) {
            self.jar.logged_out.push(cookie);
        }
    }

    /// A cookie that was logged out of gets a new session.
    fn try_old_cookie(&mut self) {
        if let Some(cookie) = self.random.choice(&self.jar.logged_out) {
            self.expect(self.home, Self::with_cookie("session", Some(cookie)), b"1");
        }
    }
}
