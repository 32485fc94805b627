//! One running server, with its own folder and loopback ports.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;
use crate::entries::{Entry, Server};
use crate::java::Launcher;
use crate::process::{self, Process};
use crate::rows::{self, Load, Route, Setup};
use crate::stage::{CERTIFICATE, KEY, KEY_STORE, KEY_STORE_PASSWORD, Stage};
use crate::tools::NGINX;

/// The default of Tomcat and of Jetty. Quaycat is left at its own.
const PEER_THREADS: usize = 200;
const START_LIMIT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(1);

pub struct Instance {
    // Before `site`, so that the process stops before its folder goes.
    pub process: Process,
    /// From starting the process to its first 200.
    pub first_reply: Duration,
    site: Site,
}

/// Where an instance lives and listens.
struct Site {
    folder: TempDir,
    setup: Setup,
    port: u16,
    tls_port: u16,
    admin_port: u16,
}

impl Instance {
    pub fn start(stage: &Stage, entry: &Entry, setup: Setup) -> Result<Self> {
        let site = Site::new(stage, setup)?;
        let command = match entry.server {
            Server::Quaycat | Server::QuaycatNative => site.quaycat(stage, entry)?,
            Server::Tomcat => site.jvm(stage, stage.tomcat.as_ref(), false)?,
            Server::TomcatVirtual => site.jvm(stage, stage.tomcat.as_ref(), true)?,
            Server::Jetty => site.jvm(stage, stage.jetty.as_ref(), false)?,
            Server::Nginx => site.nginx()?,
            Server::Hyper => {
                let mut command = site.this_binary("hyper")?;
                command.arg(site.peer_threads().to_string());
                command
            }
            Server::Floor => site.this_binary("floor")?,
        };
        let started = Instant::now();
        let mut process = Process::start(&command)?;
        loop {
            process::check_interrupt()?;
            process.check_alive()?;
            let answer = site.hello_status().unwrap_or_else(|error| error.to_string());
            if answer.starts_with("HTTP/1.1 200") {
                return Ok(Self { process, first_reply: started.elapsed(), site });
            }
            if started.elapsed() > START_LIMIT {
                let what = format!("did not serve hello in {START_LIMIT:?}: {}", answer.trim());
                return Err(process.failure(&what));
            }
            thread::sleep(START_POLL);
        }
    }

    pub fn url(&self, load: &Load) -> String {
        let (scheme, port) =
            if load.tls { ("https", self.site.tls_port) } else { ("http", self.site.port) };
        format!("{scheme}://127.0.0.1:{port}{}", load.route.target())
    }
}

impl Site {
    fn new(stage: &Stage, setup: Setup) -> Result<Self> {
        // All three are held at once, so they differ.
        let reserve = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (plain, tls, admin) = (reserve()?, reserve()?, reserve()?);
        let site = Self {
            folder: stage.new_folder()?,
            setup,
            port: plain.local_addr()?.port(),
            tls_port: tls.local_addr()?.port(),
            admin_port: admin.local_addr()?.port(),
        };
        fs::create_dir_all(site.files())?;
        for (name, content) in rows::files() {
            fs::write(site.files().join(name), content)?;
        }
        Ok(site)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn files(&self) -> PathBuf {
        self.path("webapps/files/public")
    }

    fn peer_threads(&self) -> usize {
        match self.setup {
            Setup::MaxThreads(threads) => threads,
            _ => PEER_THREADS,
        }
    }

    fn hello_status(&self) -> io::Result<String> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(START_LIMIT))?;
        let request = format!("GET {} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", Route::Hello.target());
        stream.write_all(request.as_bytes())?;
        let mut status = String::new();
        BufReader::new(stream).read_line(&mut status)?;
        Ok(status)
    }

    fn quaycat(&self, stage: &Stage, entry: &Entry) -> Result<Command> {
        let listen = |port: u16| format!("listen = \"127.0.0.1:{port}\"");
        let kind = toml::Value::from(entry.kind.as_deref().ok_or("no executor kind")?);
        let mut conf = vec![
            "webapps = \"webapps\"".to_owned(),
            format!("[connector.http]\n{}", listen(self.port)),
            format!("[admin]\n{}", listen(self.admin_port)),
            format!("[executor.default]\nkind = {kind}"),
        ];
        match self.setup {
            Setup::MaxThreads(threads) => conf.push(format!("max_threads = {threads}")),
            Setup::Tls => {
                let quoted = |path: &Path| toml::Value::from(path.display().to_string());
                let (cert, key) = (quoted(&stage.path(CERTIFICATE)), quoted(&stage.path(KEY)));
                conf.push(format!("[connector.https]\n{}", listen(self.tls_port)));
                conf.push(format!("tls = {{ cert = {cert}, key = {key} }}"));
            }
            Setup::Default | Setup::Http2 | Setup::ExtraRoutes(_) => {}
        }
        if entry.server == Server::QuaycatNative {
            let packed = stage.native_app.as_ref().ok_or("the native app was not built")?;
            let zip = packed.as_ref().map_err(|error| format!("packing the app: {error}"))?;
            fs::copy(zip, self.path("webapps/bench.zip"))?;
        } else {
            conf.push("[app.bench]\nbuiltin = \"workload\"".into());
        }
        if let Some(routes) = entry.extra_routes {
            conf.push(format!("[app.bench.params]\nextra_routes = {routes}"));
        }
        let path = self.path("server.toml");
        fs::write(&path, conf.join("\n") + "\n")?;

        let mut command = Command::new(&stage.options.quaycat);
        command.args(["run", "--conf"]).arg(path);
        command.args(stage.options.set.iter().flat_map(|setting| ["--set", setting]));
        Ok(command)
    }

    fn jvm(
        &self,
        stage: &Stage,
        launcher: Option<&Launcher>,
        virtual_threads: bool,
    ) -> Result<Command> {
        let mut properties = vec![
            format!("port={}", self.port),
            format!("threads={}", self.peer_threads()),
            format!("virtual={virtual_threads}"),
            format!("http2={}", matches!(self.setup, Setup::Http2 | Setup::Tls)),
            format!("folder={}", self.folder.path().display()),
            format!("files={}", self.files().display()),
        ];
        if self.setup == Setup::Tls {
            properties.extend([
                format!("tlsPort={}", self.tls_port),
                format!("keyStore={}", stage.path(KEY_STORE).display()),
                format!("password={KEY_STORE_PASSWORD}"),
            ]);
        }
        Ok(launcher.ok_or("the container was not compiled")?.command(&properties))
    }

    fn nginx(&self) -> Result<Command> {
        let conf = include_str!("nginx.conf").replace("PORT", &self.port.to_string());
        fs::write(self.path("nginx.conf"), conf)?;
        let mut command = NGINX.command()?;
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(self.folder.path());
        Ok(command)
    }

    fn this_binary(&self, role: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(role).arg(self.port.to_string());
        Ok(command)
    }
}
