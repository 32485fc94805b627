//! Passwords from a pipe and from a terminal.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Output, Stdio};

use argon2::{Argon2, PasswordVerifier};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};

use crate::support::Site;

fn piped(input: &[u8]) -> Output {
    let site = Site::new("");
    site.write("input", input);
    site.quaycat().arg("passwd").stdin(File::open(site.path("input")).unwrap()).output().unwrap()
}

/// Types each answer at its prompt, and checks that the echo is off until the command ends.
fn typed(answers: &[&str]) -> Output {
    let mut keyboard = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
    unlockpt(&keyboard).unwrap();
    let name = ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
    let terminal = OpenOptions::new().read(true).custom_flags(libc::O_NOCTTY).open(name).unwrap();
    let echoes = || tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ECHO);
    let site = Site::new("");
    let mut command = site.quaycat();
    command.arg("passwd").stdin(terminal.try_clone().unwrap());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut prompts = BufReader::new(child.stderr.take().unwrap());
    for answer in answers {
        prompts.skip_until(b':').unwrap();
        assert!(!echoes());
        keyboard.write_all(answer.as_bytes()).unwrap();
    }
    let mut output = child.wait_with_output().unwrap();
    prompts.read_to_end(&mut output.stderr).unwrap();
    assert!(echoes());
    output
}

#[track_caller]
fn assert_hash_of(password: &str, output: Output) {
    let hash = String::from_utf8(output.stdout).unwrap();
    Argon2::default().verify_password(password.as_bytes(), hash.trim_end()).unwrap();
}

#[track_caller]
fn assert_refused(why: &str, output: Output) {
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8(output.stderr).unwrap().contains(why));
}

#[test]
fn the_first_line_of_standard_input_is_the_password() {
    for input in [" pass wörd", " pass wörd\nmore", "\u{feff} pass wörd\r\n"] {
        assert_hash_of(" pass wörd", piped(input.as_bytes()));
    }
    assert_refused("empty", piped(b"\n"));
    assert_refused("UTF-8", piped(b"w\xf6rd"));
    assert_refused("longer than 1024", piped(&[b'a'; 1025]));
}

#[test]
fn a_terminal_is_asked_twice_without_echo() {
    assert_hash_of("secret", typed(&["secret\n", "secret\n"]));
    assert_refused("differ", typed(&["secret\n", "secert\n"]));
    assert_refused("interrupted", typed(&["sec\x03"]));
}
