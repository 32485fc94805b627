//! One version of a file, with the forms that it can be sent in.
//!
//! The forms are the file itself, the precompressed files beside it, and what the server
//! compresses on first demand. Each is held in memory if it is small and the cache has room.

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, VARY};
use http::{HeaderMap, HeaderValue};

use super::FilesConfig;
use super::body::{self, Source};
use super::catalog::FILES;
use super::representation::Representation;
use super::root::{Folder, Opened, Root, Stamp};
use crate::exchange::compress::{self, Accepted, Encoding};

/// Larger files are streamed from the disk.
const LARGEST_HELD: u64 = 4 << 20;
/// The smallest first: the work is already done.
const PRECOMPRESSED: [(Encoding, &str); 3] =
    [(Encoding::Brotli, ".br"), (Encoding::Zstd, ".zst"), (Encoding::Gzip, ".gz")];

pub(super) struct Resource {
    plain: Stored,
    precompressed: Vec<Stored>,
    /// By encoding, if the server may compress this file. `None` inside means it was no smaller.
    compressed: Option<Box<[OnceLock<Option<Held>>; Encoding::ALL.len()]>>,
    /// Whether equal stamps prove that loading again would give the same.
    is_final: bool,
}

/// A file on the disk.
struct Stored {
    name: String,
    encoding: Option<Encoding>,
    stamp: Stamp,
    held: Option<Held>,
}

struct Held {
    representation: Representation,
    content: Bytes,
}

/// The form that a request gets.
#[derive(Clone, Copy)]
pub(super) enum Choice {
    Plain,
    Precompressed(usize),
    Compressed(Encoding),
}

impl Resource {
    /// Reads an opened file and those beside it, unless they are still as `known`. Blocks.
    pub(super) fn load(
        folder: &Folder,
        name: String,
        (file, stamp): (File, Stamp),
        known: Option<&Arc<Self>>,
        (settings, compression): (&FilesConfig, &compress::CompressionConfig),
    ) -> io::Result<Arc<Self>> {
        let mut plain = Stored { name, encoding: None, stamp, held: None };
        let mut beside = match settings.precompressed {
            true => plain.open_precompressed(folder)?,
            false => Vec::new(),
        };
        let versions = || std::iter::once(&plain).chain(beside.iter().map(|(stored, _)| stored));
        if let Some(known) = known
            && known.is_final
            && known.files().map(Stored::version).eq(versions().map(Stored::version))
        {
            return Ok(known.clone());
        }
        let settled = versions().all(|stored| stored.stamp.is_settled());

        let mut headers = headers(settings, &plain.name, !beside.is_empty());
        let compressible = compression.covers(&headers[CONTENT_TYPE], Some(stamp.length))
            && !compress::forbids_transform(&headers);
        if compressible {
            add_vary(&mut headers);
        }
        plain.hold(&file, &headers)?;
        beside.iter_mut().try_for_each(|(stored, file)| stored.hold(file, &headers))?;
        let mut resource = Self {
            plain,
            precompressed: beside.into_iter().map(|(stored, _)| stored).collect(),
            compressed: compressible.then(Box::default),
            is_final: false,
        };
        let complete =
            |stored: &Stored| stored.held.is_some() || stored.stamp.length > LARGEST_HELD;
        resource.is_final = settled && resource.files().all(complete);
        Ok(Arc::new(resource))
    }

    pub(super) fn name(&self) -> &str {
        &self.plain.name
    }

    /// Whether there is more than one form.
    pub(super) fn varies(&self) -> bool {
        self.compressed.is_some() || !self.precompressed.is_empty()
    }

    pub(super) fn choose(
        &self,
        asked: &HeaderMap,
        compression: &compress::CompressionConfig,
    ) -> Choice {
        let accepted = Accepted::of(asked);
        let mut on_disk = self.precompressed.iter().filter_map(|stored| stored.encoding);
        let best = accepted.best(on_disk.clone());
        if let Some(index) = on_disk.position(|encoding| Some(encoding) == best) {
            return Choice::Precompressed(index);
        }
        let offered = if self.compressed.is_some() { compression.encodings() } else { &[] };
        accepted.best(offered.iter().copied()).map_or(Choice::Plain, Choice::Compressed)
    }

    pub(super) fn in_memory(&self, choice: Choice) -> Option<(&Representation, &Bytes)> {
        let held = match choice {
            Choice::Compressed(encoding) => {
                let made = self.compressed.as_ref()?[encoding as usize].get()?;
                made.as_ref().or(self.plain.held.as_ref())
            }
            _ => self.stored(choice).held.as_ref(),
        };
        held.map(|held| (&held.representation, &held.content))
    }

    /// Gets a form ready that is not in memory. Blocks.
    pub(super) fn prepare(
        &self,
        choice: Choice,
        root: &Root,
        settings: &FilesConfig,
        compression: &compress::CompressionConfig,
    ) -> io::Result<(Representation, Source)> {
        let headers = headers(settings, self.name(), self.varies());
        if let Choice::Compressed(encoding) = choice
            && let (Some(plain), Some(forms)) = (&self.plain.held, &self.compressed)
        {
            let form = &forms[encoding as usize];
            if form.get().is_none() {
                let encoded = compression.compress(encoding, &plain.content)?;
                if encoded.len() >= plain.content.len() {
                    form.get_or_init(|| None);
                } else if let Some(charge) = FILES.charge(encoded.len()) {
                    let content = charge.attach(encoded);
                    form.get_or_init(|| {
                        Some(Held::new(content, Some(encoding), &self.plain.stamp, headers))
                    });
                }
            }
            let held = form.get().and_then(Option::as_ref).unwrap_or(plain);
            return Ok((held.representation.clone(), held.content.clone().into()));
        }

        // The headers come from the file as it is opened now, so they always fit the body.
        let stored = self.stored(choice);
        let Opened::File(file, stamp) = root.folder().open(&stored.name)? else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let (encoding, source) = match choice {
            Choice::Compressed(encoding) => {
                (Some(encoding), Source::disk(file, stamp, Some(compression.encoder(encoding)?)))
            }
            _ => (stored.encoding, Source::disk(file, stamp, None)),
        };
        let version = stamp.modified.as_nanos();
        Ok((Representation::new(headers, encoding, &stamp, version), source))
    }

    fn stored(&self, choice: Choice) -> &Stored {
        match choice {
            Choice::Precompressed(index) => &self.precompressed[index],
            Choice::Plain | Choice::Compressed(_) => &self.plain,
        }
    }

    fn files(&self) -> impl Iterator<Item = &Stored> {
        std::iter::once(&self.plain).chain(&self.precompressed)
    }
}

impl Stored {
    fn version(&self) -> (&str, Stamp) {
        (&self.name, self.stamp)
    }

    fn open_precompressed(&self, folder: &Folder) -> io::Result<Vec<(Self, File)>> {
        let mut found = Vec::new();
        for (encoding, suffix) in PRECOMPRESSED {
            let name = [&self.name, suffix].concat();
            if let Opened::File(file, stamp) = folder.open(&name)?
                && stamp.length > 0
                && !stamp.is_older_than(&self.stamp)
            {
                found.push((Self { name, encoding: Some(encoding), stamp, held: None }, file));
            }
        }
        Ok(found)
    }

    /// Reads the file into memory, if it is small, there is room, and it is not being written.
    fn hold(&mut self, file: &File, headers: &HeaderMap) -> io::Result<()> {
        if self.stamp.length <= LARGEST_HELD
            && let Some(charge) = FILES.charge(self.stamp.length as usize)
            && let Some(content) = body::read_span(file, &self.stamp, 0..self.stamp.length)?
        {
            let content = charge.attach(content);
            self.held = Some(Held::new(content, self.encoding, &self.stamp, headers.clone()));
        }
        Ok(())
    }
}

impl Held {
    /// The tag comes from the content: it is the same on every server and after a redeploy, and it
    /// changes even when a build tool gives every file the same time.
    fn new(content: Bytes, encoding: Option<Encoding>, stamp: &Stamp, headers: HeaderMap) -> Self {
        let mut checksum = flate2::Crc::new();
        checksum.update(&content);
        let representation = Representation::new(headers, encoding, stamp, checksum.sum().into());
        Self { representation, content }
    }
}

/// The headers that all forms of the file called `name` share.
fn headers(settings: &FilesConfig, name: &str, varies: bool) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, settings.content_type(name));
    headers.extend(settings.cache_control(name).map(|value| (CACHE_CONTROL, value)));
    if varies {
        add_vary(&mut headers);
    }
    headers
}

fn add_vary(headers: &mut HeaderMap) {
    headers.insert(VARY, HeaderValue::from_static("Accept-Encoding"));
}
