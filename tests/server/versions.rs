//! A version is whole and fixed, and only changed content makes a new one.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Server, Site, eventually, probe_library, run};
use crate::zips::zip_of;

const PROGRAM: &str = "upstream_path = '/'\ncommand = ['/usr/bin/python3', '-m', 'http.server', '-b', '127.0.0.1', '{port}']";

fn rename(site: &Site, from: &str, to: &str) {
    fs::rename(site.path(from), site.path(to)).unwrap();
}

fn relink(site: &Site, link: &str, target: &str) {
    symlink(site.path(target), site.path("link")).unwrap();
    rename(site, "link", link);
}

fn await_error(server: &Server, app: &str, text: &str) {
    eventually(&format!("{app} fails with {text}"), || {
        server.status()["apps"][app]["error"].as_str().is_some_and(|error| error.contains(text))
    });
}

fn kill_its_process(server: &Server) {
    let pid = server.status()["apps"]["shop"]["process"]["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
}

/// Has `r1` served at `/shop`, and then puts `r2`, which cannot start, in its place.
fn swap_for_a_failed_release(keys: &str, is_link: bool) -> Server {
    let site = Site::new("");
    site.write("r1/app.toml", keys).write("r1/public/page", "r1").write("r1/latch", "");
    if keys != PROGRAM {
        site.write("r1/lib/probe.so", fs::read(probe_library()).unwrap());
    }
    site.write("r2/app.toml", "misspelt = 1").write("r2/public/page", "r2");
    site.write("r2/public/secret", "");
    if is_link {
        relink(&site, "webapps/shop", "r1")
    } else {
        rename(&site, "r1", "webapps/shop")
    }
    let server = site.start();
    if is_link {
        relink(&site, "webapps/shop", "r2");
    } else {
        rename(&site, "webapps/shop", "webapps/shop.old");
        rename(&site, "r2", "webapps/shop");
    }
    await_error(&server, "shop", "misspelt");
    server
}

#[test]
fn a_version_keeps_the_folder_that_it_started_from() {
    for keys in ["", "isolation = 'process'", PROGRAM] {
        for is_link in [true, false] {
            let server = swap_for_a_failed_release(keys, is_link);
            if !keys.is_empty() {
                kill_its_process(&server);
                server.await_status("/apps/shop/process/restarts", 1);
                server.await_status("/apps/shop/process/state", "running");
            }
            let public = if keys == PROGRAM { "/shop/public" } else { "/shop" };
            assert_eq!(server.get(&format!("{public}/page")).text(), "r1", "{keys} {is_link}");
            assert_eq!(server.get(&format!("{public}/secret")).status, 404, "{keys} {is_link}");
            // The handler opens a file under `context.root()` that only r1 has.
            assert_eq!(server.get("/shop/latch").status, 200, "{keys} {is_link}");
            assert_eq!(server.get("/shop.old/page").status, 404);
        }
    }
}

#[test]
fn a_new_folder_without_a_manifest_waits_for_one_or_for_a_reload() {
    let server = Server::start("");
    for app in ["one", "two"] {
        server.site.write(&format!("webapps/{app}/public/secret"), "secret");
        server.site.write(&format!("webapps/{app}/app.toml"), "");
        server.await_status(&format!("/apps/{app}/state"), "waiting");
        let reply = server.get(&format!("/{app}/secret"));
        assert!(reply.status == 503 && reply.text().contains("app.toml"), "{reply:?}");
    }
    server.site.write("webapps/one/app.toml", "# whole");
    server.await_status("/apps/one/state", "running");
    assert_eq!(server.get("/two/secret").status, 503);
    assert!(server.reload(""));
    assert_eq!(server.get("/two/secret").status, 200);

    fs::remove_dir_all(server.site.path("webapps/two")).unwrap();
    server.site.write("webapps/two/public/secret", "secret");
    server.await_status("/apps/two/state", "waiting");
}

#[test]
fn a_static_version_goes_down_when_its_folder_gains_code_that_fails() {
    for (file, content) in [("lib/half.so", "\x7fELF"), ("app.toml", "command = ['/bin/false']")] {
        let server = Site::new("").write("webapps/shop/public/secret", "").start();
        assert_eq!(server.get("/shop/secret").status, 200);
        server.site.write(&format!("webapps/shop/{file}"), content);
        server.await_status("/apps/shop/state", "failed");
        assert_eq!(server.get("/shop/secret").status, 503);
        assert_eq!(server.status()["apps"]["shop"]["kind"], serde_json::Value::Null);
    }
}

#[test]
fn an_app_with_code_becomes_static_only_once_it_has_been_undeployed() {
    let site = Site::new("");
    site.write("webapps/php/app.toml", PROGRAM).write("webapps/php/public/config.php", "");
    let mut server = site.start();
    site.write("webapps/php/app.toml", "");
    await_error(&server, "php", "its code is gone");
    assert_eq!(server.get("/php/config.php").status, 404);
    server.stop();

    let server = site.start();
    assert_eq!(server.get("/php/config.php").status, 503);
    rename(&site, "webapps/php", "php");
    server.await_status("/apps/php", ());
    site.write("php/app.toml", "# static");
    rename(&site, "php", "webapps/php");
    server.await_status("/apps/php/kind", "static");
}

#[test]
fn a_backup_is_served_only_if_the_conf_names_it() {
    let site = Site::new("[app.wanted-old]");
    site.write("webapps/shop.old/public/a", "").write("webapps/wanted-old/public/a", "");
    let server = site.write("webapps/shop (1).zip", zip_of(&[("public/a", b"")])).start();
    let statuses =
        ["/shop.old/a", "/shop%20(1)/a", "/wanted-old/a"].map(|it| server.get(it).status);
    assert_eq!(statuses, [404, 404, 200]);
    server.await_log(r#""shop.old" is not served, as it looks like a backup"#);
}

#[test]
fn only_changed_content_redeploys() {
    let site = Site::new("");
    site.write("webapps/shop.zip", zip_of(&[("public/a", b"1")]));
    let server = site.add_probe("probe").write("webapps/probe/app.toml", "").start();
    let versions = || ["shop", "probe"].map(|app| server.status()["apps"][app]["version"].clone());
    for (index, file) in ["shop.zip", "probe/lib/probe.so", "probe/app.toml"].iter().enumerate() {
        let path = site.path(&format!("webapps/{file}"));
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        fs::hard_link(&path, site.path(&format!("link{index}"))).unwrap();
    }
    site.write("webapps/shop.zip", zip_of(&[("public/a", b"1")]));
    assert!(server.reload(""));
    assert_eq!(versions(), [1, 1]);

    let manifest = File::options().write(true).open(site.path("webapps/probe/app.toml")).unwrap();
    manifest.set_modified(std::time::SystemTime::now()).unwrap();
    site.write("webapps/shop.zip", zip_of(&[("public/a", b"2")]));
    eventually("both are redeployed", || versions() == [2, 2]);
}

#[test]
fn a_link_to_the_conf_moves_nothing_until_a_reload() {
    let site = Site::new("");
    for release in ["r1", "r2"] {
        site.write(&format!("{release}/server.toml"), "webapps = 'webapps'");
        site.write(&format!("{release}/webapps/ROOT/public/index.html"), release);
        site.write(&format!("{release}/webapps/ROOT/app.toml"), "# static");
    }
    relink(&site, "current", "r1");
    let mut command = site.quaycat();
    command.args(["run", "--conf=current/server.toml"]).args(&Site::arguments()[3..]);
    let server = site.start_command(&mut command);
    relink(&site, "current", "r2");
    site.write("r1/webapps/shop.zip", zip_of(&[("public/a", b"")]));
    server.await_status("/apps/shop/state", "running");
    assert_eq!(server.get("/").text(), "r1");
    assert!(site.path("r1/work/tmp").exists() && !site.path("r2/work").exists());
}

#[test]
fn apps_come_back_when_the_scratch_folder_is_deleted() {
    let site = Site::new("");
    let server = site.write("webapps/shop.zip", zip_of(&[("public/a", b"a")])).start();
    fs::remove_dir_all(site.path("work/tmp")).unwrap();
    server.await_status("/apps/shop/version", 2);
    assert_eq!(server.get("/shop/a").text(), "a");
}

#[test]
fn a_program_whose_folder_was_deleted_is_not_restarted_in_the_one_that_took_its_place() {
    let site = Site::new("");
    let server = site.write("webapps/shop/app.toml", PROGRAM).start();
    site.write("r2/app.toml", "misspelt = 1").write("r2/secret", "");
    fs::remove_dir_all(site.path("webapps/shop")).unwrap();
    rename(&site, "r2", "webapps/shop");
    await_error(&server, "shop", "misspelt");
    kill_its_process(&server);
    server.await_log("the folder that it started from has been deleted");
    assert_ne!(server.get("/shop/secret").status, 200);
}

#[test]
fn an_upload_to_a_built_in_app_is_gone_after_a_kill_and_a_start() {
    let site = Site::new("");
    let (server, spills) = (site.start(), || {
        run(Command::new("find").arg(site.path("work/tmp")).args(["-type", "f"]))
    });
    let mut client = server.connect();
    let headers = ["Content-Type: multipart/form-data; boundary=b", "Content-Length: 9000000"];
    client.request("POST /bench/upload", &headers);
    client
        .send("--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n")
        .send(vec![b'x'; 4 << 20]);
    eventually("the part is on the disk", || !spills().is_empty());
    drop(server);
    let _server = site.start();
    assert_eq!(spills(), "");
}

#[test]
fn an_isolated_app_has_no_variable_that_only_another_apps_manifest_names() {
    let naming = |name: &str| format!("params.key = '${{{name}}}'");
    let site = Site::new("app.bench.isolation = 'process'\napp.bench.params.key = '${SHARED}'");
    for (app, name) in [("folder", "FOLDERS"), ("sharer", "SHARED")] {
        site.write(&format!("webapps/{app}/public/page"), "");
        site.write(&format!("webapps/{app}/app.toml"), naming(name));
    }
    let zip = |name| zip_of(&[("app/public/page", b""), ("app/app.toml", naming(name).as_bytes())]);
    site.write("webapps/zipped.zip", zip("ZIPS"));
    let names = ["FOLDERS", "ZIPS", "SHARED", "LATE", "RELOADED", "UNNAMED"];
    let variables = names.map(|name| (name, "1"));
    let server = site.start_command(site.quaycat().args(Site::arguments()).envs(variables));
    let inherited = |version: u64| {
        server.await_status("/apps/bench/version", version);
        let pid = &server.status()["apps"]["bench"]["process"]["pid"];
        let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
        let has = |name: &&str| environment.split('\0').any(|it| it == format!("{name}=1"));
        Vec::from_iter(names.into_iter().filter(has))
    };
    assert_eq!(inherited(1), ["SHARED", "LATE", "RELOADED", "UNNAMED"]);
    site.write("webapps/late.zip", zip("LATE"));
    assert_eq!(inherited(2), ["SHARED", "RELOADED", "UNNAMED"]);
    let conf = fs::read_to_string(site.path("server.toml")).unwrap();
    assert!(server.reload(&format!("{conf}\napp.folder.{}", naming("RELOADED"))));
    assert_eq!(inherited(3), ["SHARED", "UNNAMED"]);
}
