//! The socket through which commands reach the running server: the admin app, with no password.
//!
//! It is in a folder of `work` that only the server's user can enter, which is all that guards it.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Instant;

use crate::config::Document;
use crate::connector::{
    Address, Connector, ConnectorConfig, ConnectorContext, Listener, LoadedConfig,
};

const FOLDER: &str = "control";
const CONNECTOR: &str = "acceptor_threads = 1\nmax_connections = 64\nhttp2 = false";

/// Dropping it removes the socket.
pub(super) struct ControlSocket {
    connector: Connector,
    /// After `connector`, whose address goes through it.
    _folder: File,
}

impl ControlSocket {
    /// It fails if another server has the socket.
    pub fn open(work: &Path, context: ConnectorContext) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(work.join(FOLDER))?;
        let folder = File::open(work.join(FOLDER))?;
        if folder.metadata()?.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("its folder `{FOLDER}` is another user's")));
        }
        folder.set_permissions(Permissions::from_mode(0o700))?;
        if UnixStream::connect(socket_in(&folder)).is_ok() {
            return Err(io::Error::other("another server is using it"));
        }
        let listen = || {
            let document = Document::parse("the control socket", CONNECTOR, PathBuf::new())?;
            let mut config = document.read(|table| ConnectorConfig::read(FOLDER, table, 0))?;
            (config.listen, config.socket_mode) = (Address::Unix(socket_in(&folder)), Some(0o600));
            crate::config::Result::Ok((
                Listener::open(&config, false, &[], &[])?,
                LoadedConfig::load(&config)?,
            ))
        };
        let (listener, config) = listen().map_err(io::Error::other)?;
        let connector = Connector::new(listener, config, context)?;
        connector.start();
        Ok(Self { connector, _folder: folder })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        self.connector.begin_drain(Instant::now());
    }
}

/// Connects to the server that has this `work` folder.
pub(crate) fn connect(work: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(socket_in(&File::open(work.join(FOLDER))?))
}

/// A socket's path may have only 108 bytes, so it is named through the descriptor.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/admin.sock", folder.as_raw_fd()).into()
}
