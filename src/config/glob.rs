//! Patterns in which each `*` stands for any text.

/// Whether `text` fits `pattern`. `same` compares the pieces between the stars.
pub fn matches_glob(pattern: &str, text: &[u8], same: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    let mut pieces = pattern.as_bytes().split(|&byte| byte == b'*');
    let first = pieces.next().unwrap_or_default();
    let Some(last) = pieces.next_back() else { return same(first, text) };
    let Some(length) = text.len().checked_sub(first.len() + last.len()) else { return false };
    let (start, rest) = text.split_at(first.len());
    let (mut middle, end) = rest.split_at(length);
    for piece in pieces.filter(|piece| !piece.is_empty()) {
        match middle.windows(piece.len()).position(|window| same(piece, window)) {
            Some(at) => middle = &middle[at + piece.len()..],
            None => return false,
        }
    }
    same(first, start) && same(last, end)
}
