//! `[app.NAME]` laid over an app's own `app.toml`.

use std::os::unix::net::UnixListener;

use crate::support::Site;

#[test]
fn the_conf_tunes_an_app_whose_kind_is_set_in_app_toml() {
    let site = Site::new(
        "app.proxied.reply_timeout = '50ms'
         app.job = { env = { WORD = 'conf' }, memory_limit = '1GiB' }
         app.apart = { memory_limit = '1GiB', stop_timeout = '5s' }
         app.docs.reply_timeout = '5s'",
    );
    site.write("webapps/proxied/app.toml", "upstream = 'unix:mute.sock'\nreply_timeout = '1h'")
        .write(
            "webapps/job/app.toml",
            "command = ['sh', '-c', 'echo $WORD $OWN']\nenv = { WORD = 'app', OWN = 'kept' }",
        )
        .write("webapps/apart/app.toml", "builtin = 'workload'\nisolation = 'process'")
        .write("webapps/docs/public/index.html", "");
    let _mute = UnixListener::bind(site.path("webapps/proxied/mute.sock")).unwrap();
    let server = site.start();
    assert_eq!(server.get("/proxied/").status, 504);
    server.await_log("conf kept");
    assert_eq!(server.get("/apart/hello").status, 200);
    server.await_log("docs is not deployed: server.toml:4: unknown key `reply_timeout`");
}

#[test]
fn a_misspelt_key_or_a_bad_value_still_stops_the_start() {
    for (line, advice) in [
        ("reply_timout = '5s'", "did you mean `reply_timeout`"),
        ("memory_limit = 'lots'", "is not a size"),
        ("env = 'A=1'", "must be a section"),
    ] {
        let site = Site::new(&format!("[app.shop]\n{line}"));
        let ended = site.quaycat().args(Site::arguments()).output().unwrap();
        let said = String::from_utf8(ended.stderr).unwrap();
        assert!(!ended.status.success() && said.contains("server.toml:2"), "{said}");
        assert!(said.contains(advice), "{said}");
    }
}

#[test]
fn a_relative_path_starts_from_the_file_that_it_was_written_in() {
    let site = Site::new(
        "app.own.start_timeout = '30s'
         app.moved.directory = 'there'
         app.replaced.command = ['touch', 'replaced']
         app.proxied = { upstream = 'unix:mute.sock', reply_timeout = '50ms' }",
    );
    for app in ["own", "moved", "replaced"] {
        site.write(&format!("webapps/{app}/app.toml"), format!("command = ['touch', '{app}']"));
    }
    site.write("webapps/proxied/app.toml", "").write("there/.keep", "");
    let _mute = UnixListener::bind(site.path("mute.sock")).unwrap();
    assert_eq!(site.start().get("/proxied/").status, 504);
    for made in ["webapps/own/own", "there/moved", "replaced"] {
        assert!(site.path(made).exists(), "{made}");
    }
}
