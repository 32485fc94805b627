//! Zips in `webapps/`, as different tools make them, and as nobody should.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::{Site, eventually};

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
