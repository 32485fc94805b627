//! A TOML file as a tree whose every node remembers its line, with `--set` applied on top.

use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::secrets::{secret_lines, sets_secret};
use super::value::{Node, Value, expand};
use super::{Result, Span, Table};

/// A parsed settings file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub(super) root: Node,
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
        let source = Source::new(Span::new(name).within(&folder), text);
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            source.span(offset).error(error.message(), syntax_fix(source.line_at(offset).1))
        })?;
        let value = source.convert(DeValue::Table(table.into_inner()));
        Ok(Self { root: Node { origin: source.whole, value } })
    }

    /// Applies `KEY=VALUE`, where the key is dotted and a text value needs no quotes.
    pub fn set(&mut self, assignment: &str) -> Result<()> {
        let shown = match assignment.split_once('=') {
            Some((key, _)) if sets_secret(assignment) => key,
            _ => assignment,
        };
        let origin = Span::new(format!("--set {shown}")).within(&self.root.origin.folder);
        let malformed =
            || origin.error("this is not KEY=VALUE", "write --set executor.default.kind=jetty");
        let (key, text) = assignment.split_once('=').ok_or_else(malformed)?;
        let source =
            Source { whole: origin.clone(), text: "", line_starts: Vec::new(), secret: Vec::new() };
        let value = match DeValue::parse(text.trim()) {
            Ok(value) => source.convert(value.into_inner()),
            Err(_) => Value::Text(text.trim().into()),
        };
        // TOML's own parser splits the key, so that quoted parts may hold dots.
        let line = format!("{key} = 0");
        let mut keys = DeValue::Table(DeTable::parse(&line).map_err(|_| malformed())?.into_inner());
        let mut names = Vec::new();
        while let DeValue::Table(table) = keys {
            let (name, rest) = table.into_iter().next().ok_or_else(malformed)?;
            names.push(name.into_inner().into_owned());
            keys = rest.into_inner();
        }
        let node = |value| Node { origin: origin.clone(), value };
        let nest = |inner, name| node(Value::Table(vec![(name, inner)]));
        overlay(&mut self.root, &names.into_iter().rfold(node(value), nest));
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
            entries.push((key.into(), Node { origin: node.origin.clone(), value }));
        }
    }

    /// This document, less one top-level key.
    pub fn without(mut self, key: &str) -> Self {
        if let Value::Table(entries) = &mut self.root.value {
            entries.retain(|(name, _)| name != key);
        }
        self
    }

    /// The part under a top-level key, if it is set.
    pub fn part(&self, key: &str) -> Option<Self> {
        let Value::Table(entries) = &self.root.value else { return None };
        let (_, node) = entries.iter().find(|(name, _)| name == key)?;
        Some(Self { root: node.clone() })
    }

    /// The items of a part that is a list. Anything else is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let Value::List(items) = &self.root.value else { return vec![self.clone()] };
        items.iter().map(|node| Self { root: node.clone() }).collect()
    }

    /// The single value under a top-level key, as a choice reads it: trimmed and in lower case.
    pub fn word(&self, key: &str) -> Option<String> {
        let Value::Text(written) = self.part(key)?.root.value else { return None };
        Some(expand(&written).ok()?.trim().to_lowercase())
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

/// A line pasted from a page may hold a character that cannot be seen, and so look right.
fn syntax_fix(line: &str) -> String {
    let is_odd_space = |c: char| c.is_whitespace() && !c.is_ascii();
    let is_unseen = |c: char| is_odd_space(c) || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}');
    match line.chars().zip(1..).find(|&(c, _)| is_unseen(c)) {
        Some((c, column)) => format!(
            "column {column} has the invisible character U+{:04X}; type that part again",
            u32::from(c)
        ),
        None => r#"write TOML: key = "text in straight quotes", key = 123, or [a.section]"#.into(),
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

struct Source<'a> {
    whole: Span,
    text: &'a str,
    line_starts: Vec<usize>,
    /// For each line, whether it must not be quoted.
    secret: Vec<bool>,
}

impl<'a> Source<'a> {
    fn new(whole: Span, text: &'a str) -> Self {
        let later_lines = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(later_lines).collect();
        Self { whole, text, line_starts, secret: secret_lines(text) }
    }

    fn span(&self, offset: usize) -> Span {
        match self.line_at(offset) {
            (0, _) => self.whole.clone(),
            (number, _) if self.secret.get(number - 1) == Some(&true) => {
                self.whole.at_line(number, "")
            }
            (number, line) => self.whole.at_line(number, line),
        }
    }

    /// A line's number and text. The number is 0 for a source with no lines.
    fn line_at(&self, offset: usize) -> (usize, &str) {
        let number = self.line_starts.partition_point(|&start| start <= offset);
        let rest = number.checked_sub(1).map_or("", |index| &self.text[self.line_starts[index]..]);
        (number, rest.lines().next().unwrap_or_default())
    }

    fn convert(&self, value: DeValue) -> Value {
        let node = |offset, value| Node { origin: self.span(offset), value: self.convert(value) };
        match value {
            DeValue::String(text) => Value::Text(text.into()),
            DeValue::Integer(number) => {
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => Value::Text(number.to_string()),
                    Err(_) => Value::Text(number.to_string()),
                }
            }
            DeValue::Float(number) => Value::Text(number.as_str().into()),
            DeValue::Boolean(flag) => Value::Text(flag.to_string()),
            DeValue::Datetime(time) => Value::Text(time.to_string()),
            DeValue::Array(items) => Value::List(
                items.into_iter().map(|item| node(item.span().start, item.into_inner())).collect(),
            ),
            DeValue::Table(table) => Value::Table(
                table
                    .into_iter()
                    .map(|(key, item)| {
                        let item = node(key.span().start, item.into_inner());
                        (key.into_inner().into_owned(), item)
                    })
                    .collect(),
            ),
        }
    }
}
