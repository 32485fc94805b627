//! Zips in `webapps/`, as different tools make them, and as nobody should.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::{Signal, Site, Tmpfs, eventually};

pub fn zip_of(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn zips_from_windows_and_macos_and_with_a_wrapping_folder_work() {
    let site = Site::new("");
    let zips: [(&str, &[&str]); 5] = [
        ("plain.zip", &["public/a/b.txt"]),
        ("windows.ZIP", &["public\\", "public\\a\\b.txt"]),
        ("dotted.zip", &["./public/a/b.txt"]),
        ("wrapped.zip", &["site-1.0/", "site-1.0/public/a/b.txt"]),
        (
            "macos.zip",
            &["macos/public/a/b.txt", "__MACOSX/macos/._public", ".DS_Store", "macos/lib/._x.so"],
        ),
    ];
    for (file, names) in zips {
        let entries: Vec<(&str, &[u8])> = names.iter().map(|name| (*name, &b"here"[..])).collect();
        site.write(&format!("webapps/{file}"), zip_of(&entries));
    }
    let server = site.start();
    for (file, _) in zips {
        assert_eq!(
            server.get(&format!("/{}/a/b.txt", &file[..file.len() - 4])).text(),
            "here",
            "{file}"
        );
    }
}

#[test]
fn a_bad_zip_leaves_the_old_version_serving_and_says_why() {
    let site = Site::new(
        "[deploy]\nmax_unpacked_size = '1MiB'\nmax_zip_entries = 3\nscan_interval = '20ms'",
    );
    let good = zip_of(&[("public/index.html", b"old")]);
    let server = site.write("webapps/shop.zip", &good).start();

    let mut link = ZipWriter::new(Cursor::new(Vec::new()));
    link.add_symlink("public/link", "../../..", SimpleFileOptions::default()).unwrap();
    let outside = site.path("outside");
    for (zip, reason) in [
        (good[..good.len() / 2].to_vec(), "not a whole zip"),
        (zip_of(&[("../../../../../outside", b"")]), "/outside\" would be written outside"),
        (
            zip_of(&[("..\\..\\..\\..\\..\\elsewhere", b"")]),
            "/elsewhere\" would be written outside",
        ),
        (link.finish().unwrap().into_inner(), "symbolic link"),
        (zip_of(&[(outside.to_str().unwrap(), b"")]), "would be written outside"),
        (zip_of(&[("public/a", &[0; 1 << 20]), ("public/b", b"1")]), "max_unpacked_size"),
        (zip_of(&[("a", b""), ("b", b""), ("c", b""), ("d", b"")]), "max_zip_entries"),
        (zip_of(&[("readme", b"")]), "nothing to serve"),
    ] {
        site.write("webapps/shop.zip", zip);
        eventually(reason, || {
            server.status()["apps"]["shop"]["error"]
                .as_str()
                .is_some_and(|error| error.contains(reason))
        });
        server.await_log(reason);
        assert_eq!(server.get("/shop/").text(), "old");
    }
    assert!(!outside.exists());

    site.write("webapps/shop.zip", zip_of(&[("public/index.html", b"new")]));
    eventually("the good one is served", || server.get("/shop/").text() == "new");
    assert!(server.status()["apps"]["shop"]["error"].is_null());
}

#[test]
fn a_changed_file_of_the_same_size_gets_a_new_etag() {
    let site = Site::new("");
    let server = site.write("webapps/shop.zip", zip_of(&[("public/a", b"old")])).start();
    let old = server.get("/shop/a");
    site.write("webapps/shop.zip", zip_of(&[("public/a", b"new")]));
    server.await_status("/apps/shop/version", 2);
    assert_ne!(server.get("/shop/a").header("etag"), old.header("etag"));
}

#[test]
fn unpacked_files_are_removed_also_after_a_kill() {
    let site = Site::new("");
    site.write("webapps/shop.zip", zip_of(&[("public/a", b"")]));
    let leftovers = || std::fs::read_dir(site.path("work/tmp")).unwrap().count();
    drop(site.start());
    let mut server = site.start();
    assert_eq!(leftovers(), 1);
    server.stop();
    assert_eq!(leftovers(), 0);
}

#[test]
fn what_a_zipped_program_writes_beside_itself_is_kept_however_it_ends() {
    let script = "echo run >> $QUAYCAT_DATA_DIR/runs; mkdir -p var __pycache__; echo new > var/db
        echo more >> seed; echo cache > __pycache__/a.pyc
        exec /usr/bin/python3 -m http.server -b $HOST $PORT";
    let deploy = |site: &Site, script: &str| {
        let manifest = b"command = ['sh', 'run.sh']\nupstream_path = '/'";
        let zip = zip_of(&[
            ("shop/app.toml", manifest),
            ("shop/run.sh", script.as_bytes()),
            ("shop/seed", b"seed\n"),
        ]);
        site.write("next.zip", zip);
        std::fs::rename(site.path("next.zip"), site.path("webapps/shop.zip")).unwrap();
    };
    let site = Site::new("deploy.scan_interval = '20ms'");
    let await_kept = |count: usize| {
        let kept =
            || std::fs::read_dir(site.path("work/kept/shop")).into_iter().flatten().flatten();
        let is_whole = |folder: &std::fs::DirEntry| folder.path().join("shop").exists();
        eventually("the files are kept", || kept().filter(is_whole).count() == count);
        for folder in kept().map(|entry| entry.path().join("shop")) {
            let read = |file| std::fs::read_to_string(folder.join(file)).unwrap();
            assert_eq!([read("var/db"), read("seed")], ["new\n", "seed\nmore\n"]);
            assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
        }
    };
    deploy(&site, script);
    let mut server = site.start();
    assert_eq!(server.get("/shop/var/db").text(), "new\n");
    server.signal(Signal::KILL);
    server.wait();

    let mut server = site.start();
    await_kept(1);
    server.await_log("work/kept/shop/");
    deploy(&site, &script.replace("exec", "exit 1; "));
    await_kept(2);
    deploy(&site, &format!("{script}\n"));
    await_kept(3);
    server.stop();
    await_kept(4);
    assert_eq!(
        std::fs::read_to_string(site.path("work/data/shop/runs")).unwrap().lines().count(),
        4
    );
    assert_eq!(std::fs::read_dir(site.path("work/tmp")).unwrap().count(), 0);
}

#[test]
fn a_compressed_copy_is_sent_only_if_it_matches_its_source() {
    let encode = |suffix, text: &[u8]| {
        let mut encoded = Vec::new();
        match suffix {
            "gz" => flate2::write::GzEncoder::new(&mut encoded, Default::default()).write_all(text),
            "br" => brotli::CompressorWriter::new(&mut encoded, 4096, 3, 18).write_all(text),
            _ => zstd::stream::copy_encode(text, &mut encoded, 3),
        }
        .unwrap();
        encoded
    };
    for (suffix, encoding) in [("gz", "gzip"), ("br", "br"), ("zst", "zstd")] {
        let (old, new) = (encode(suffix, b"old()"), encode(suffix, b"new()"));
        let zip = zip_of(&[
            (&format!("public/stale.js.{suffix}"), &old),
            ("public/stale.js", b"new()"),
            ("public/fresh.js", b"new()"),
            (&format!("public/fresh.js.{suffix}"), &new),
        ]);
        let server = Site::new("").write("webapps/shop.zip", zip).start();
        let accept = format!("Accept-Encoding: {encoding}");
        let get = |path| server.connect().request(&format!("GET /shop/{path}"), &[&accept]).reply();
        assert_eq!(get("stale.js").text(), "new()");
        assert_eq!(get("fresh.js").header("content-encoding"), Some(encoding));
        assert_eq!(server.get(&format!("/shop/stale.js.{suffix}")).body, old);
    }
}

#[test]
fn apps_that_found_the_disk_full_start_once_it_has_room() {
    let site = Site::new("deploy.watch = false");
    site.add_probe("probe").write("webapps/shop.zip", zip_of(&[("public/a", b"a")]));
    let tested = Tmpfs::with(&site.path("work"), 64, |disk| {
        disk.fill();
        let server = site.start();
        let statuses = || ["/shop/a", "/probe/hello"].map(|path| server.get(path).status);
        assert_eq!(statuses(), [503, 503]);
        disk.free();
        eventually("both are served", || statuses() == [200, 200]);
    });
    if let Err(error) = tested {
        eprintln!("skipped, as this user cannot mount a tmpfs: {error}");
    }
}
