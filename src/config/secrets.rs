//! Finds the lines that may hold a password, so that no message quotes them.
//!
//! It goes by the text alone, since a line that is not valid TOML has to be judged too.

/// For each line of `text`, whether it may hold a password.
pub(super) fn secret_lines(text: &str) -> Vec<bool> {
    let mut is_in_users = false;
    let judge = |line: &str| {
        let line = line.trim_start_matches('\u{feff}').trim_start();
        if line.starts_with('[') {
            is_in_users = names_secret(line.split(']').next().unwrap_or_default());
        }
        is_in_users || sets_secret(line)
    };
    text.lines().map(judge).collect()
}

/// Whether any `key =` in this line is for users or a password.
pub(super) fn sets_secret(line: &str) -> bool {
    let mut keys = line.rsplit('=').skip(1).filter_map(|before| before.split_whitespace().last());
    keys.any(names_secret)
}

fn names_secret(key: &str) -> bool {
    let is_secret =
        |word: &str| ["user", "users", "password"].iter().any(|it| word.eq_ignore_ascii_case(it));
    key.split(|c: char| !c.is_alphanumeric()).any(is_secret)
}
