//! The workloads, as plain data. To add one, add a `Row` to `ROWS`.
//!
//! Neighbouring rows with the same `Setup` share their servers. `hello` comes first, so that the
//! memory read after it owes nothing to another row.

pub const GREETING: &str = "Hello, World!";
const KIB: usize = 1024;

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub load: Load,
    /// A second load that runs meanwhile.
    pub beside: Option<Load>,
    pub setup: Setup,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub route: Route,
    pub connections: u32,
    /// Requests in flight on a connection: pipelined in HTTP/1.1, streams in HTTP/2.
    pub depth: u32,
    pub headers: &'static [&'static str],
    pub tls: bool,
    pub http2: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Hello,
    Sleep { ms: u32 },
    Cpu { rounds: u64 },
    Echo { bytes: usize },
    File { bytes: usize },
}

/// How a row's servers differ from their defaults.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Default,
    MaxThreads(usize),
    /// HTTP/2 is turned on in the peers.
    Http2,
    /// The same, and there is a second port that speaks TLS.
    Tls,
    /// Quaycat alone, with and without this many more routes.
    ExtraRoutes(u32),
}

const HELLO: Load = Load::new(Route::Hello, 64);
const HELLO_HTTP2: Load = Load { connections: 16, depth: 16, http2: true, ..HELLO };
const CLOSE: &[&str] = &["Connection: close"];
const BROWSER: &[&str] = &[
    "Connection: keep-alive",
    "sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\"",
    "sec-ch-ua-mobile: ?0",
    "sec-ch-ua-platform: \"Linux\"",
    "Upgrade-Insecure-Requests: 1",
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
     Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Sec-Fetch-Site: same-origin",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-User: ?1",
    "Sec-Fetch-Dest: document",
    "Referer: http://localhost/catalogue/boats?page=2",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9",
    "Cookie: theme=dark; basket=4f1c9a7e2b6d48f0a3c5e7d9b1f20864; consent=essential",
];

pub const ROWS: &[Row] = &[
    Row::new("hello", "hello", HELLO),
    Row::new("hello-1000", "hello", Load::new(Route::Hello, 1000)),
    Row::new("hello-1", "hello", Load::new(Route::Hello, 1)),
    Row::new("pipelined", "hello, 16 pipelined", Load { depth: 16, ..HELLO }),
    Row::new("browser", "hello with a browser's headers", Load { headers: BROWSER, ..HELLO }),
    Row::new("sleep-1ms", "sleep 1 ms", Load::new(Route::Sleep { ms: 1 }, 200)),
    Row::new("echo-1k", "echo 1 KiB", Load::new(Route::Echo { bytes: KIB }, 64)),
    Row::new("echo-256k", "echo 256 KiB", Load::new(Route::Echo { bytes: 256 * KIB }, 16)),
    Row::new("file-4k", "file 4 KiB", Load::new(Route::File { bytes: 4 * KIB }, 64)),
    Row::new("file-1m", "file 1 MiB", Load::new(Route::File { bytes: KIB * KIB }, 16)),
    Row::new("connect", "a new connection per request", Load { headers: CLOSE, ..HELLO }),
    Row::new("mixed", "hello beside 8 clients of cpu?rounds=5000000", Load::new(Route::Hello, 4))
        .beside(Load::new(Route::Cpu { rounds: 5_000_000 }, 8)),
    Row::new("sleep-20ms", "sleep 20 ms, 2,000 threads", Load::new(Route::Sleep { ms: 20 }, 2000))
        .on(Setup::MaxThreads(2000)),
    Row::new("routes", "hello among 1,000 routes", HELLO).on(Setup::ExtraRoutes(1000)),
    Row::new("h2c", "hello over cleartext HTTP/2, 16 streams each", HELLO_HTTP2).on(Setup::Http2),
    Row::new("tls", "hello over TLS", Load { tls: true, ..HELLO }).on(Setup::Tls),
    Row::new(
        "tls-connect",
        "a TLS handshake per request, resumed if the server allows",
        Load { tls: true, headers: CLOSE, ..HELLO },
    )
    .on(Setup::Tls),
    Row::new("h2", "hello over HTTP/2 and TLS, 16 streams each", Load { tls: true, ..HELLO_HTTP2 })
        .on(Setup::Tls),
];

impl Row {
    const fn new(name: &'static str, title: &'static str, load: Load) -> Self {
        Self { name, title, load, beside: None, setup: Setup::Default }
    }

    const fn beside(self, load: Load) -> Self {
        Self { beside: Some(load), ..self }
    }

    const fn on(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Load> {
        std::iter::once(&self.load).chain(&self.beside)
    }

    /// Whether start-up time and memory are reported from this row.
    pub fn gives_footprint(&self) -> bool {
        self.name == ROWS[0].name
    }
}

impl Load {
    const fn new(route: Route, connections: u32) -> Self {
        Self { route, connections, depth: 1, headers: &[], tls: false, http2: false }
    }
}

impl Route {
    pub fn target(self) -> String {
        match self {
            Self::Hello => "/bench/hello".into(),
            Self::Sleep { ms } => format!("/bench/sleep?ms={ms}"),
            Self::Cpu { rounds } => format!("/bench/cpu?rounds={rounds}"),
            Self::Echo { .. } => "/bench/echo".into(),
            Self::File { bytes } => format!("/files/{}", file_name(bytes)),
        }
    }

    pub fn request_body(self) -> Option<Vec<u8>> {
        matches!(self, Self::Echo { .. }).then(|| self.reply_body())
    }

    pub fn reply_body(self) -> Vec<u8> {
        match self {
            Self::Hello | Self::Sleep { .. } => GREETING.into(),
            Self::Cpu { rounds } => xorshift(rounds).to_string().into(),
            Self::Echo { bytes } | Self::File { bytes } => {
                let mut random = fastrand::Rng::with_seed(1);
                (0..bytes).map(|_| random.alphanumeric() as u8).collect()
            }
        }
    }
}

/// The name and content of each file that a row asks for.
pub fn files() -> impl Iterator<Item = (String, Vec<u8>)> {
    ROWS.iter().flat_map(Row::loads).filter_map(|load| match load.route {
        Route::File { bytes } => Some((file_name(bytes), load.route.reply_body())),
        _ => None,
    })
}

fn file_name(bytes: usize) -> String {
    format!("{bytes}.bin")
}

pub fn xorshift(rounds: u64) -> u64 {
    (0..rounds).fold(1, |mut x, _| {
        x ^= x << 13;
        x ^= x >> 7;
        x ^ (x << 17)
    })
}
