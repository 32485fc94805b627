//! Queries, passwords and the environment's values stay out of messages, the log and `/status`.

use crate::fixtures::{OPS, ask, command, with_user};
use crate::support::{Gate, Server, Site, curl};

const SECRET: &str = "Hunter2xyz";

#[track_caller]
fn assert_hidden(text: &str, case: &str) {
    assert!(!text.to_lowercase().contains(&SECRET.to_lowercase()), "{case}\nshows: {text}");
}

#[test]
fn only_the_access_log_has_queries() {
    let mut server = Server::with_probe(&format!(
        "stuck_request_warning = '10ms'\nshutdown_timeout = '100ms'\nlog.level = 'trace'
         executor.default = {{ max_threads = 1, queue = 0 }}\naccess_log.file = 'access.log'
         app.down.upstream = 'unix:nowhere.sock'\n{}",
        with_user("")
    ));
    for path in ["/probe/panic?", "/probe/forward?times=99&", "/probe/stream?end=panic&", "/down/?"]
    {
        let url = server.url(&format!("{path}token={SECRET}"));
        curl(&[&url]);
        curl(&["--http2-prior-knowledge", &url]);
    }
    let (gate, mut client) = (Gate::default(), server.connect());
    client.request(&format!("GET {}&token={SECRET}", gate.on("/probe/hold")), &[]);
    let _held = gate.arrival();
    assert_eq!(server.get(&format!("/probe/hello?token={SECRET}")).status, 503);
    server.await_log("may be stuck");
    server.await_log("refused 1 task");
    for shown in [server.admin("/status").text(), command(&server, "threaddump")] {
        assert!(shown.contains("GET /probe/hold"), "{shown}");
        assert_hidden(&shown, "a running request");
    }
    server.stop();
    server.await_log("did not drain");
    assert_hidden(&server.log(), "the server log");
    assert!(std::fs::read_to_string(server.site.path("access.log")).unwrap().contains(SECRET));
}

/// `%` stands for the secret, which is also the value of `PLANTED`.
const MISTAKES: [&str; 27] = [
    "[sessions]\nstor = 'redis://:%@127.0.0.1'",
    "[sessions]\nstore = redis://:%@127.0.0.1",
    "[sessions]\nstore = 'redis://:%@127.0.0.1",
    "[sessions]\nstore 'redis://:%@127.0.0.1'",
    "[sessions]\nstore = 'redis:/:%127.0.0.1'",
    "[sessions]\nstore = ['redis://:%@127.0.0.1']",
    "[sessions]\nstore = 'redis://:${UNSET:%}@127.0.0.1'",
    "sessions = { store = 'redis://:%@127.0.0.1', max = 'lots' }",
    "sessions = 'redis://:%@127.0.0.1'",
    "app.a.upstream = 'http://user:%@127.0.0.1'",
    "app.a.upstream = 'http://user:%127.0.0.1'",
    "app.a.builtin = 'postgres://user:%@127.0.0.1'",
    "app.a.executor = 'postgres://user:1/%@127.0.0.1'",
    "[app.a.params]\nword = %",
    "[app.a]\nenv = {\n  A = 1,\n  B = %\n}",
    "[app.a]\nAPI_KEY = '%",
    "[app.a]\npasword = %",
    "[app.a]\nwhatever = '%'",
    "[app.a]\ntoken = \"\"\"\n%\\q\n\"\"\"",
    "[app.a]\ncommand = ['run', '--password',\n '%' 'more']",
    "[admin.usres]\nops = %",
    "io_threads = '${PLANTED}'",
    "log.level = '${PLANTED}'",
    "admin.hosts = ['${PLANTED}/']",
    "app.a.executor = '${PLANTED}'",
    "connector.http.tls = { cert = '${PLANTED}', key = '${PLANTED}' }",
    "[[filter]]\ntype = 'rewrite'\nfrom = '(${PLANTED}'\nto = '/'",
];

#[test]
fn no_mistake_in_the_conf_shows_a_secret() {
    let site = Site::new(&with_user(""));
    let server = site.start_command(site.quaycat().args(Site::arguments()).env("PLANTED", SECRET));
    for mistake in MISTAKES {
        site.write("server.toml", mistake.replace('%', SECRET));
        let check = ["check", "--conf=server.toml"];
        let checked = site.quaycat().args(check).env("PLANTED", SECRET).output().unwrap();
        let said = String::from_utf8(checked.stderr).unwrap();
        assert!(said.contains("\n  fix: "), "{mistake}\nshows: {said}");
        assert_hidden(&said, mistake);
        let reply = ask(&server, "POST /reload", &[&OPS]);
        assert_eq!(reply.status, 422, "{mistake}");
        assert_hidden(&(reply.text() + &server.admin("/status").text()), mistake);
    }
    assert_hidden(&server.log(), "the log");
}

#[test]
fn no_mistake_in_an_argument_shows_a_secret() {
    for arguments in [
        "--set sessions.stor=redis://:%@127.0.0.1",
        "--set sessions.store:redis://:%@127.0.0.1",
        "--set sessions.store redis://:%@127.0.0.1",
        "--set redis://:%@127.0.0.1/?a=b",
        "--set app.a.env.WORD=[%,[1]] --set app.a.env.WORD.more=%",
        "--set admin.pasword=%",
        "--set admin.whatever=%",
        "--set io_threads=${PIN}",
    ] {
        let (site, written) = (Site::new(""), arguments.replace('%', SECRET));
        let mut command = site.quaycat();
        let ended = command.arg("check").args(written.split(' ')).env("PIN", "x7q").output();
        let said = String::from_utf8(ended.unwrap().stderr).unwrap();
        assert!(said.starts_with("error: ") && !said.contains("x7q"), "{arguments}: {said}");
        assert_hidden(&said, arguments);
    }
}

#[test]
fn no_app_that_fails_shows_a_secret() {
    let site = Site::new("app.moved.source = '${PLANTED}'");
    let manifests = [
        "[params]\ndatabase = postgres://user:Other%@127.0.0.1",
        "command = ['${PLANTED}']",
        "command = ['sh', '-c', 'echo $WORD']\nenv.WORD = '${PLANTED}'",
        "command = ['sh', '-c', 'echo $DB_PASSWORD']\nenv.DB_PASSWORD = 'Literal-77'",
        "command = ['sh', '-c', 'echo $URL']\nenv.URL = 'mysql://user:Other/77@127.0.0.1/a'",
    ];
    for (number, manifest) in manifests.iter().enumerate() {
        site.write(&format!("webapps/app{number}/app.toml"), manifest);
    }
    let server = site.start_command(site.quaycat().args(Site::arguments()).env("PLANTED", SECRET));
    server.await_log("mysql://user:***@127.0.0.1/a");
    server.await_log("cannot run `${PLANTED}`");
    let shown = server.admin("/status").text() + &server.log();
    assert_hidden(&shown, "failed apps");
    assert!(!shown.contains("Other") && !shown.contains("Literal-77"), "{shown}");
}
