//! The check that comes before a library is mapped.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use quaycat::internal::check_elf;

const LENGTH: usize = 256;

/// A library for this machine, with one segment at 64 and one section at 192.
static SMALLEST: LazyLock<[u8; LENGTH]> = LazyLock::new(|| {
    let mut image = [0; LENGTH];
    File::open("/proc/self/exe").unwrap().read_exact(&mut image[..20]).unwrap();
    let mut put = |at: usize, bytes: &[u8]| image[at..at + bytes.len()].copy_from_slice(bytes);
    for (at, value) in [(16, 3u16), (56, 1), (60, 1)] {
        put(at, &value.to_ne_bytes());
    }
    for (at, value) in [(32, 64u64), (40, 192), (64 + 32, 192)] {
        put(at, &value.to_ne_bytes());
    }
    put(192 + 4, &3u32.to_ne_bytes());
    image
});

/// However a library is damaged, each segment of one that passes lies inside the file.
///
/// The input is pairs of an offset and a byte to write there. An odd last byte cuts the file.
pub fn elf(input: &[u8]) -> bool {
    let mut image = SMALLEST.to_vec();
    for edit in input.chunks(2) {
        match *edit {
            [at, byte] => image[usize::from(at)] = byte,
            _ => image.truncate(edit[0].into()),
        }
    }
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&image, 0).unwrap();
    if check_elf(&file).is_err() {
        assert_ne!(image, *SMALLEST);
        return false;
    }
    let word = |at: usize| usize::from_ne_bytes(*image[at..].first_chunk().unwrap());
    assert!(image.starts_with(b"\x7fELF"));
    for index in 0..usize::from(u16::from_ne_bytes([image[56], image[57]])) {
        let header = word(32) + index * 56;
        let (start, length) = (word(header + 8), word(header + 32));
        assert!(length == 0 || start.checked_add(length).is_some_and(|end| end <= image.len()));
    }
    true
}
