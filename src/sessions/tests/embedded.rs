//! The embedded store's file: restarts, kills, a full disk and other servers.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::sessions::{AppSessionsConfig, Sessions, SessionsConfig};
use redb::{Database, TableDefinition};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use super::fixtures::{
    Process, assert_unavailable, await_parent, child_input, increment, open, read, saved, shop,
    text, wait_until,
};

fn file(work: &Path) -> PathBuf {
    work.join("sessions/sessions.redb")
}

fn work_with(content: &[u8]) -> TempDir {
    let work = TempDir::new().unwrap();
    fs::create_dir(work.path().join("sessions")).unwrap();
    fs::write(file(work.path()), content).unwrap();
    work
}

fn refusal(work: &Path) -> String {
    Sessions::open(read("", SessionsConfig::read).unwrap(), work).err().unwrap().to_string()
}

/// What a server would find of a session if this one were killed now.
fn on_disk(work: &Path, id: &str) -> Option<String> {
    let copy = work_with(&fs::read(file(work)).ok()?);
    text(shop(&Sessions::open(read("", SessionsConfig::read).unwrap(), copy.path()).ok()?).peek(id))
}

#[test]
fn a_restart_keeps_data_last_use_renewals_and_logouts() {
    let work = TempDir::new().unwrap();
    let sessions = open("", work.path());
    let store = shop(&sessions);
    let [kept, renewed, ended] = ["kept", "renewed", "ended"].map(|data| saved(&*store, data));
    let brief = sessions.store("shop", read("timeout = '1ms'", AppSessionsConfig::read).unwrap());
    let expired = saved(&*brief, "expired");
    sessions.close().unwrap();

    let sessions = open("", work.path());
    let (store, idle) = (shop(&sessions), Duration::from_secs(1));
    wait_until(|| sessions.idle_times("shop").unwrap().iter().all(|time| *time > idle));
    store.open(&renewed).unwrap();
    let new = store.renew(&renewed).unwrap();
    store.open(&ended).unwrap();
    store.destroy(&ended).unwrap();
    store.peek(&kept).unwrap();
    sessions.close().unwrap();

    let sessions = open("", work.path());
    assert_eq!(sessions.expire_idle("shop", idle).unwrap(), 0);
    let found = [kept, new, renewed, ended, expired].map(|id| text(shop(&sessions).open(&id)));
    assert_eq!(found, [Some("kept".into()), Some("renewed".into()), None, None, None]);
}

#[test]
fn no_file_or_thread_comes_before_the_first_session() {
    let Some(work) = child_input() else {
        let work = TempDir::new().unwrap();
        let mut child = Process::rerun_test(work.path().join("work").to_str().unwrap());
        return assert_eq!(child.lines().next().unwrap(), "passed");
    };
    let (work, threads) = (Path::new(&work), || fs::read_dir("/proc/self/task").unwrap().count());
    let before = threads();
    drop(open("", work));
    let sessions = open("", work);
    assert_eq!(shop(&sessions).open(&"a".repeat(32)).unwrap(), None);
    assert!(threads() == before && !file(work).exists());
    saved(&*shop(&sessions), "x");
    assert_eq!(threads(), before + 1);
    sessions.close().unwrap();
    let mode = |path: PathBuf| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(work.join("sessions")), mode(file(work))], [0o700, 0o600]);
    eprintln!("passed");
}

#[test]
fn what_was_written_behind_survives_a_kill_at_any_moment() {
    if let Some(input) = child_input() {
        let (id, work) = input.split_once(' ').unwrap();
        let sessions = open("max = 1_000_000", Path::new(work));
        for _ in 0..200_000 {
            increment(&*shop(&sessions), id);
            saved(&*shop(&sessions), "load");
            std::thread::sleep(Duration::from_micros(300));
        }
        return;
    }
    let work = TempDir::new().unwrap();
    // What a kill leaves while the file is first being made.
    fs::create_dir(work.path().join("sessions")).unwrap();
    fs::write(work.path().join("sessions/sessions.new"), [0; 5000]).unwrap();
    let id = saved(&*shop(&open("", work.path())), "0");
    let number = |data: Option<String>| data.map_or(0, |data| data.parse::<u64>().unwrap());
    let (mut random, mut before) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..3 {
        let child = Process::rerun_test(&format!("{id} {}", work.path().display()));
        let mut seen = 0;
        wait_until(|| {
            seen = number(on_disk(work.path(), &id));
            seen > before
        });
        // Only chooses the moment of the kill.
        std::thread::sleep(Duration::from_millis(random.u64(..600)));
        drop(child);
        before = number(text(shop(&open("", work.path())).peek(&id)));
        assert!(before >= seen);
    }
}

#[test]
fn a_full_disk_is_logged_once_and_caught_up_with() {
    let large = "x".repeat(200_000);
    if let Some(work) = child_input() {
        let (sessions, roomy) = (open("", Path::new(&work)), getrlimit(Resource::Fsize));
        setrlimit(Resource::Fsize, Rlimit { current: Some(0), ..roomy }).unwrap();
        let id = saved(&*shop(&sessions), &large);
        eprintln!("{id}");
        // Use during several failed saves must not hide the data that is waiting.
        let long = Duration::from_millis(1200);
        wait_until(|| sessions.idle_times("shop").unwrap().iter().all(|idle| *idle > long));
        assert_eq!(text(shop(&sessions).peek(&id)).unwrap(), large);
        await_parent();
        setrlimit(Resource::Fsize, roomy).unwrap();
        return await_parent();
    }
    let work = TempDir::new().unwrap();
    let earlier = saved(&*shop(&open("", work.path())), "earlier");
    let mut child = Process::rerun_test(work.path().to_str().unwrap());
    let mut lines = child.lines();
    let (id, complaint) = (lines.next().unwrap(), lines.next().unwrap());
    assert!(complaint.contains("cannot save sessions"), "{complaint}");
    child.proceed();
    let next = lines.next().unwrap();
    assert!(next.contains("being saved again"), "{next}");
    drop(child);
    let sessions = open("", work.path());
    assert_eq!(text(shop(&sessions).peek(&id)).unwrap(), large);
    assert_eq!(text(shop(&sessions).peek(&earlier)).unwrap(), "earlier");
}

#[test]
fn a_file_that_cannot_be_used_says_why_and_is_left_alone() {
    let work = TempDir::new().unwrap();
    let first = open("", work.path());
    assert!(refusal(work.path()).contains("another server is using"));
    let id = saved(&*shop(&first), "x");
    wait_until(|| on_disk(work.path(), &id).is_some());
    assert!(refusal(work.path()).contains("another server is using"));
    drop(first);

    let database = Database::open(file(work.path())).unwrap();
    let transaction = database.begin_write().unwrap();
    let meta = TableDefinition::<&str, u64>::new("meta");
    transaction.open_table(meta).unwrap().insert("format", 2).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(refusal(work.path()).contains("a newer Quaycat wrote it in format 2"));

    let damaged = work_with(b"not a database at all");
    assert!(refusal(damaged.path()).contains("if the file is damaged"));
    assert_eq!(fs::read(file(damaged.path())).unwrap(), b"not a database at all");
}

#[test]
fn a_file_that_is_moved_deleted_or_overwritten_is_written_anew() {
    for script in [
        "mv work old; cp -a old work",
        "mv work/sessions old; cp -a old work/sessions",
        "mv work old; mv backup work",
        "cp backup/sessions/sessions.redb work/sessions",
        ": > work/sessions/sessions.redb",
        "rm work/sessions/sessions.redb",
        "rm work/sessions/lock",
        "rm -r work/sessions",
        "rm -r work",
    ] {
        println!("{script}");
        let home = TempDir::new().unwrap();
        let work = home.path().join("work");
        let run = |script| {
            let status = Command::new("sh").args(["-ec", script]).current_dir(&home).status();
            assert!(status.unwrap().success());
        };
        let ids = {
            let first = open("", &work);
            ["kept", "ended before", "ended after"].map(|data| saved(&*shop(&first), data))
        };
        run("cp -a work backup");
        let sessions = open("", &work);
        let store = shop(&sessions);
        store.destroy(&ids[1]).unwrap();
        run(script);
        store.destroy(&ids[2]).unwrap();
        assert_eq!(ids.each_ref().map(|id| on_disk(&work, id)), [Some("kept".into()), None, None]);
        assert!(refusal(&work).contains("another server is using"));
        let later = saved(&*store, "later");
        sessions.close().unwrap();
        assert_eq!(on_disk(&work, &later).unwrap(), "later");
    }
}

#[test]
fn a_deleted_file_is_logged_and_comes_back_without_a_request() {
    if let Some(work) = child_input() {
        let _sessions = open("", Path::new(&work));
        fs::remove_file(file(Path::new(&work))).unwrap();
        return await_parent();
    }
    let work = TempDir::new().unwrap();
    let id = saved(&*shop(&open("", work.path())), "kept");
    let mut child = Process::rerun_test(work.path().to_str().unwrap());
    let line = child.lines().next().unwrap();
    assert!(line.contains("moved, deleted or replaced"), "{line}");
    wait_until(|| on_disk(work.path(), &id).is_some());
}

#[test]
fn a_folder_that_another_server_has_taken_fails_logouts_and_the_stop() {
    let home = TempDir::new().unwrap();
    let [work, other, old] = ["work", "other", "old"].map(|name| home.path().join(name));
    let theirs = saved(&*shop(&open("", &other)), "theirs");
    let id = saved(&*shop(&open("", &work)), "ours");
    let _lock = File::open(other.join("sessions/lock")).inspect(|it| it.lock().unwrap()).unwrap();
    let sessions = open("", &work);
    fs::rename(&work, old).unwrap();
    fs::rename(other, &work).unwrap();
    assert_unavailable(shop(&sessions).destroy(&id), "could not be saved");
    assert!(sessions.close().unwrap_err().to_string().contains("another server is using"));
    assert_eq!(sessions.unsaved(), 1);
    assert_eq!(on_disk(&work, &theirs).unwrap(), "theirs");
}

#[test]
fn damage_anywhere_is_refused_or_harmless() {
    let work = TempDir::new().unwrap();
    let sessions = open("", work.path());
    let data = "x".repeat(1000);
    let ids = Vec::from_iter((0..300).map(|_| saved(&*shop(&sessions), &data)));
    drop(sessions);
    let sound = fs::read(file(work.path())).unwrap();
    for start in (0..sound.len()).step_by(32 << 10) {
        let mut damaged = sound.clone();
        damaged[start..].iter_mut().take(32 << 10).for_each(|byte| *byte = 0);
        let work = work_with(&damaged);
        match Sessions::open(read("", SessionsConfig::read).unwrap(), work.path()) {
            Err(error) => assert!(error.to_string().contains("if the file is damaged"), "{error}"),
            Ok(sessions) => {
                assert!(ids.iter().all(|id| text(shop(&sessions).peek(id)).unwrap() == data));
                sessions.close().unwrap();
            }
        }
    }
}

/// The fixture holds one session of `shop`, which expires in the year 2200.
#[test]
fn a_file_of_format_1_opens() {
    let packed = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/sessions/tests/format-1.redb.zst");
    let work = work_with(&zstd::decode_all(File::open(packed).unwrap()).unwrap());
    let sessions = open("", work.path());
    let data = text(shop(&sessions).open("000102030405060708090a0b0c0d0e0f"));
    assert_eq!(data.unwrap(), "\x01{\"user\":\"guest\"}");
}
