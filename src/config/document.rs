//! A TOML file as a tree whose every node remembers its line, with `--set` applied on top.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::value::{Node, Value, expand};
use super::{Result, Span, Table, parser};

/// A parsed settings file, or a part of one.
///
/// It can be sent to a child process, which has the same environment for its `${NAME}` references.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Document {
    root: Node,
}

impl Document {
    /// Reads and parses a file.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, path)
    }

    /// Reads and parses a file that users know by another path, as when it came out of a zip.
    pub fn open_as(path: &Path, shown_as: &Path) -> Result<Self> {
        let name = shown_as.display().to_string();
        let unreadable = |error| {
            let fix = "check the path, and that the file is saved as UTF-8";
            Span::new(&*name).error(format!("cannot read the file: {error}"), fix)
        };
        let text = std::fs::read_to_string(path).map_err(unreadable)?;
        let mut folder = std::path::absolute(path).map_err(unreadable)?;
        folder.pop();
        Self::parse(&name, &text, folder)
    }

    /// Parses `text`, which messages call `name`, and whose relative paths start at `folder`.
    pub fn parse(name: &str, text: &str, folder: PathBuf) -> Result<Self> {
        Ok(Self { root: parser::parse_file(text, Span::new(name).within(&folder))? })
    }

    /// A copy of a section, to be read again later.
    pub fn of(table: &Table) -> Self {
        Self { root: table.node.clone() }
    }

    /// The same, for a section whose keys are checked only when the copy is read.
    pub fn unchecked(table: &mut Table) -> Result<Self> {
        table.each(|table, key| Ok(table.lookup(key)))?;
        Ok(Self::of(table))
    }

    /// Applies `KEY=VALUE`, where the key is dotted and a text value needs no quotes.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let node = parser::parse_assignment(assignment, &self.root.span.folder)?;
        overlay(&mut self.root, &node);
        Ok(())
    }

    /// Lays `other` over this one. Sections are merged key by key; anything else is replaced.
    /// A relative path still starts from the folder of the file that it was written in.
    pub fn overlay(&mut self, other: &Self) {
        overlay(&mut self.root, &other.root);
    }

    /// Sets `key` to true in a top-level section that is there and does not set it.
    pub fn imply(&mut self, section: &str, key: &str) {
        if let Value::Table(sections) = &mut self.root.value
            && let Some((_, node)) = sections.iter_mut().find(|(name, _)| name == section)
            && let Value::Table(entries) = &mut node.value
            && entries.iter().all(|(name, _)| name != key)
        {
            let value = Value::Text("true".into());
            entries.push((key.into(), Node { span: node.span.clone(), value }));
        }
    }

    /// This document without one top-level key.
    pub fn without(mut self, key: &str) -> Self {
        if let Value::Table(entries) = &mut self.root.value {
            entries.retain(|(name, _)| name != key);
        }
        self
    }

    /// The part under a top-level key, if it is set.
    pub fn part(&self, key: &str) -> Option<Self> {
        Some(Self { root: self.root.get(key)?.clone() })
    }

    /// The items of a part that is a list. Anything else is a list of one.
    pub fn items(&self) -> Vec<Self> {
        self.root.items().iter().map(|node| Self { root: node.clone() }).collect()
    }

    /// The single value under a top-level key, as it was written.
    pub fn text(&self, key: &str) -> Option<&str> {
        let Value::Text(written) = &self.root.get(key)?.value else { return None };
        Some(written)
    }

    /// The same, as a choice reads it: expanded, trimmed and in lower case.
    pub fn word(&self, key: &str) -> Option<String> {
        Some(expand(self.text(key)?).ok()?.trim().to_lowercase())
    }

    /// The same values, which `set` reads back unchanged from their `Display`.
    pub fn to_toml(&self) -> toml::Value {
        to_toml(&self.root)
    }

    /// Reads the top level with `read`, then reports any key that it did not ask for.
    pub fn read<T>(&self, read: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        Table::read_node(&self.root, String::new(), read)
    }
}

fn to_toml(node: &Node) -> toml::Value {
    match &node.value {
        Value::Text(text) => text.as_str().into(),
        Value::List(items) => toml::Value::Array(items.iter().map(to_toml).collect()),
        Value::Table(entries) => toml::Value::Table(
            entries.iter().map(|(key, node)| (key.clone(), to_toml(node))).collect(),
        ),
    }
}

fn overlay(under: &mut Node, over: &Node) {
    let (Value::Table(entries), Value::Table(others)) = (&mut under.value, &over.value) else {
        return under.clone_from(over);
    };
    for (key, other) in others {
        match entries.iter_mut().find(|(name, _)| name == key) {
            Some((_, entry)) => overlay(entry, other),
            None => entries.push((key.clone(), other.clone())),
        }
    }
}
