//! Holds the parsers to their invariants on seeded input, made of the fuzz targets' words.

pub mod invariants;

use std::panic::catch_unwind;

use fastrand::Rng;

const CASES: usize = 2000;

/// Some inputs must be accepted and some refused, or the invariants were hardly tried.
fn check(invariant: fn(&[u8]) -> bool, mut make: impl FnMut(&mut Rng) -> Vec<u8>) {
    let mut random = Rng::with_seed(8);
    let accepted = (0..CASES).map(|_| make(&mut random)).filter(|input| {
        catch_unwind(|| invariant(input))
            .unwrap_or_else(|_| panic!("it does not hold for \"{}\"", input.escape_ascii()))
    });
    let accepted = accepted.count();
    assert!((10..CASES - 10).contains(&accepted), "{accepted} of {CASES} were accepted");
}

/// Joins a few words of a libFuzzer dictionary, which has a quoted word on each line.
fn from_words(dictionary: &str) -> impl FnMut(&mut Rng) -> Vec<u8> {
    let unescaped = |line: &str| -> Vec<u8> {
        let encoded = line[1..line.len() - 1].replace('%', "%25").replace("\\x", "%");
        percent_encoding::percent_decode_str(&encoded).collect()
    };
    let words: Vec<Vec<u8>> = dictionary.lines().map(unescaped).collect();
    move |random| {
        (0..random.usize(1..7)).flat_map(|_| random.choice(&words).unwrap().clone()).collect()
    }
}

macro_rules! word_tests {
    ($($parser:ident),*) => {$(
        #[test]
        fn $parser() {
            let words = include_str!(concat!("../fuzz/words/", stringify!($parser)));
            check(invariants::$parser, from_words(words));
        }
    )*};
}

word_tests!(accept_encoding, chunks, conf, forwarding, log_pattern, manifest, path);
word_tests!(proxy_header, range, reply_head);

#[test]
fn elf() {
    check(invariants::elf, |random| (0..random.usize(..12)).map(|_| random.u8(..)).collect());
}
