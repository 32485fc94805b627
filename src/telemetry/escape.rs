//! Makes a client's text safe to put in a line.
//!
//! What comes out is printable ASCII with no bare quote, and is valid inside a JSON string.

/// Escapes as Tomcat does the text of a request, where each byte is one ISO-8859-1 character.
pub(super) fn bytes(out: &mut Vec<u8>, text: &[u8]) {
    if is_plain(text) {
        out.extend_from_slice(text);
    } else {
        for byte in text {
            unit(out, (*byte).into());
        }
    }
}

/// Escapes UTF-8 by character, so that a JSON reader gets it back. Other bytes go one by one.
pub(super) fn characters(out: &mut Vec<u8>, text: &[u8]) {
    if is_plain(text) {
        return out.extend_from_slice(text);
    }
    for chunk in text.utf8_chunks() {
        chunk.valid().encode_utf16().for_each(|half| unit(out, half));
        bytes(out, chunk.invalid());
    }
}

/// Has no early exit, so that it compiles to vector instructions.
fn is_plain(text: &[u8]) -> bool {
    text.iter().fold(true, |plain, byte| {
        plain & (b' '..=b'~').contains(byte) & (*byte != b'"') & (*byte != b'\\')
    })
}

fn unit(out: &mut Vec<u8>, unit: u16) {
    match u8::try_from(unit) {
        Ok(byte @ (b'"' | b'\\')) => out.extend([b'\\', byte]),
        Ok(byte @ b' '..=b'~') => out.push(byte),
        Ok(b'\n') => out.extend(br"\n"),
        Ok(b'\r') => out.extend(br"\r"),
        Ok(b'\t') => out.extend(br"\t"),
        Ok(0x0c) => out.extend(br"\f"),
        _ => {
            out.extend(br"\u");
            out.extend([12, 8, 4, 0].map(|bit| b"0123456789abcdef"[usize::from(unit >> bit & 15)]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_back(escape: fn(&mut Vec<u8>, &[u8]), text: &[u8]) -> String {
        let mut quoted = vec![b'"'];
        escape(&mut quoted, text);
        quoted.push(b'"');
        assert!(quoted.iter().all(|byte| (b' '..=b'~').contains(byte)), "{text:?}");
        serde_json::from_slice(&quoted).unwrap()
    }

    #[test]
    fn any_text_becomes_printable_and_a_json_reader_gets_it_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let (length, highest) = (random.usize(..40), random.u8(b'"'..));
            let raw: Vec<u8> = (0..length).map(|_| random.u8(..=highest)).collect();
            let latin1: String = raw.iter().copied().map(char::from).collect();
            assert_eq!(read_back(bytes, &raw), latin1);
            assert_eq!(read_back(characters, &raw).is_empty(), raw.is_empty());

            let text: String = latin1.chars().chain([random.char(..)]).collect();
            assert_eq!(read_back(characters, text.as_bytes()), text);
        }
    }
}
