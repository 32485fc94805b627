//! Hands a section of settings to another process as text, to be read by the code that read it here.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toml::Value;

use super::{Document, Result, Table};

/// A section as TOML, with the environment's values filled in.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Section(String);

impl Section {
    /// Copies `table`, without counting any of its keys as known.
    pub fn of(table: &Table) -> Result<Self> {
        Document::of(table).read(Self::copy)
    }

    /// Copies a table whose keys something else checks.
    pub fn copy(table: &mut Table) -> Result<Self> {
        Ok(Self(transcribe(table)?.to_string()))
    }

    /// Reads it.
    pub fn read<T>(&self, read: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        Document::parse("the server's settings", &self.0, PathBuf::new())?.read(read)
    }
}

fn transcribe(table: &mut Table) -> Result<toml::Table> {
    let entries = table.each(|table, key| {
        if table.has_section(key) {
            return Ok((key.to_owned(), table.section(key, transcribe)?.into()));
        }
        let literal = |text: String| Value::from(text.replace("${", "$${"));
        let mut values: Vec<Value> = table.list(key)?.into_iter().map(literal).collect();
        // A single value also reads as a list of one.
        Ok((key.to_owned(), if values.len() == 1 { values.remove(0) } else { values.into() }))
    })?;
    Ok(entries.into_iter().collect())
}
