//! A plain `public/` folder for tests: files and `index.html`, and nothing else.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::api::{IndexFiles, PublicFiles};

const WELCOME: &str = "index.html";

pub(super) struct Folder(pub PathBuf);

impl Folder {
    fn file(&self, path: &str) -> PathBuf {
        let file = self.0.join(path.trim_start_matches('/'));
        if path.ends_with('/') { file.join(WELCOME) } else { file }
    }
}

impl PublicFiles for Folder {
    fn contains(&self, path: &str) -> bool {
        self.file(path).is_file()
    }

    fn open(&self, path: &str) -> io::Result<File> {
        File::open(self.file(path))
    }

    fn index_files(&self) -> IndexFiles {
        IndexFiles { welcome: vec![WELCOME.into()], fallback: None }
    }
}
