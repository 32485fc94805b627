//! One app of each kind: how its versions are made, and what clients may expect of it meanwhile.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use crate::suite::requests::deploy_zip;
use crate::support::{Site, async_probe_library, probe_library};

/// What every file holds that no client of the scenario may get.
pub const GUARDED: &str = "guarded content";
/// In the server's environment as `PLANTED`, and in queries.
pub const SECRET: &str = "planted-secret";
/// Each public file and its size. The large one is more than the kernel takes for a slow client.
pub const FILES: [(&str, usize); 2] = [("page.bin", 16 << 10), ("large.bin", 2 << 20)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A link to a static folder.
    Folder,
    Zip,
    Native,
    Isolated,
    /// An axum app, in the server's process.
    Async,
    /// Its program is another Quaycat.
    Command,
    /// A zip on a second server.
    Upstream,
}

pub struct App {
    pub kind: Kind,
    pub name: String,
    /// Whose `webapps/` it is in.
    site: Site,
    /// No request that begins now may get an earlier version.
    pub serving: AtomicU64,
    /// Each goes up by one before the act and by one after the recovery, so it is odd in between.
    pub kills: AtomicU64,
    pub undeploys: AtomicU64,
}

/// A file of this size in which every part names the version.
pub fn content(version: u64, size: usize) -> Vec<u8> {
    version.to_be_bytes().repeat(size / 8)
}

impl App {
    pub fn new(kind: Kind, site: &Site) -> Self {
        let (name, (serving, kills, undeploys)) =
            (format!("{kind:?}").to_lowercase(), Default::default());
        Self { kind, name, site: site.clone(), serving, kills, undeploys }
    }

    pub fn has_handlers(&self) -> bool {
        matches!(self.kind, Kind::Native | Kind::Isolated | Kind::Async)
    }

    /// Puts a version in place. One that `is_broken` cannot start, and has a file that no other has.
    pub fn deploy(&self, version: u64, is_broken: bool, quaycat: &Path) {
        let public = if self.kind == Kind::Command { "site/public" } else { "public" };
        let mut files = vec![(format!("{public}/private/file.txt"), GUARDED.into())];
        files
            .extend(FILES.map(|(name, size)| (format!("{public}/{name}"), content(version, size))));
        let mut manifest = format!("# Version {version}\n");
        if is_broken {
            manifest += "max_body_size = '${PLANTED}'\n";
            files.push((format!("{public}/unreleased.txt"), GUARDED.into()));
        }
        if self.has_handlers() {
            // Bytes after a library's end make it another build.
            let probe = if self.kind == Kind::Async { async_probe_library } else { probe_library };
            let library = [fs::read(probe()).unwrap(), content(version, 8)].concat();
            files.push(("lib/probe.so".into(), library));
        }
        match self.kind {
            Kind::Isolated => manifest += "isolation = 'process'\n",
            Kind::Command => {
                let listen = "--set=connector.http.listen=127.0.0.1:{port}";
                manifest += &format!("command = [{quaycat:?}, '--conf=own.toml', '{listen}']\n");
                let conf =
                    "admin.enabled = false\nsessions.store = 'memory'\napp.command.source = 'site'";
                files.push(("own.toml".into(), conf.into()));
            }
            _ => {}
        }
        files.push(("app.toml".into(), manifest.into()));
        if self.kind != Kind::Folder {
            return deploy_zip(&self.site, &self.name, files);
        }
        for (name, content) in files {
            self.site.write(&format!("releases/{version}/{name}"), content);
        }
        symlink(self.site.path(&format!("releases/{version}")), self.site.path("next")).unwrap();
        fs::rename(self.site.path("next"), self.site.path(&self.source())).unwrap();
    }

    pub fn undeploy(&self) {
        fs::remove_file(self.site.path(&self.source())).unwrap();
    }

    /// Whether all that its last deploy wrote is still there.
    pub fn is_in_place(&self) -> bool {
        let inside = if self.kind == Kind::Folder { "/public/large.bin" } else { "" };
        self.site.path(&(self.source() + inside)).exists()
    }

    fn source(&self) -> String {
        format!("webapps/{}{}", self.name, if self.kind == Kind::Folder { "" } else { ".zip" })
    }
}
