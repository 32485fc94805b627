//! Builds `v1/app.rs`, and deploys it as `shop`.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::support::{Reply, Server, Site, build_app};

pub const ISOLATED: &str = "[app.shop]\nisolation = 'process'\n";

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release/v1").join(name)
}

/// The app, built against the first release's API.
pub fn v1_library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
        let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("release/v1");
        let mut archive = ZipArchive::new(File::open(fixture("package.zip")).unwrap()).unwrap();
        archive.extract(&package).unwrap();
        build(&package, "shop_v1")
    });
    &LIBRARY
}

/// The same app, built against today's API.
pub fn current_library() -> PathBuf {
    let (checkout, target) = (env!("CARGO_MANIFEST_DIR"), env!("CARGO_TARGET_TMPDIR"));
    let package = Path::new(target).join("release/current");
    fs::create_dir_all(&package).unwrap();
    let manifest = format!(
        "package = {{ name = 'shop_current', edition = '2024' }}
         lib.crate-type = ['cdylib']
         dependencies.quaycat = {{ path = {checkout:?}, default-features = false }}
         [workspace]"
    );
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(checkout).join("Cargo.lock"), package.join("Cargo.lock")).unwrap();
    build(&package, "shop_current")
}

fn build(package: &Path, library: &str) -> PathBuf {
    fs::create_dir_all(package.join("src")).unwrap();
    fs::copy(fixture("app.rs"), package.join("src/lib.rs")).unwrap();
    build_app(package.to_str().unwrap(), library)
}

/// `shop.zip`, with this library in it.
pub fn shop_zip(library: &Path) -> Vec<u8> {
    let packed = Cursor::new(fs::read(fixture("shop.zip")).unwrap());
    let mut zip = ZipWriter::new_append(packed).unwrap();
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    zip.start_file("lib/libshop.so", stored).unwrap();
    zip.write_all(&fs::read(library).unwrap()).unwrap();
    zip.finish().unwrap().into_inner()
}

/// A site with `shop.zip` in its `webapps/`.
pub fn shop_site(conf: &str, library: &Path) -> Site {
    let site = Site::new(conf);
    site.write("webapps/shop.zip", shop_zip(library));
    site
}

#[track_caller]
pub fn get_with(server: &Server, path: &str, headers: &[&str]) -> Reply {
    server.connect().request(&format!("GET {path}"), headers).reply()
}

/// The `Cookie` header that answers a reply's `Set-Cookie`.
pub fn cookie(reply: &Reply) -> String {
    format!("Cookie: {}", reply.header("set-cookie").unwrap().split(';').next().unwrap())
}
