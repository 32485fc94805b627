//! Tables as Markdown, padded so that they also read well in a terminal.

/// A heading and its cells.
pub struct Column {
    heading: &'static str,
    cells: Vec<String>,
    align_right: bool,
}

impl Column {
    /// Words, aligned left.
    pub fn text(heading: &'static str, cells: impl Iterator<Item = String>) -> Self {
        Self { heading, cells: cells.collect(), align_right: false }
    }

    /// Numbers, aligned right. One that is missing leaves its cell empty.
    pub fn numbers(
        heading: &'static str,
        decimals: usize,
        numbers: impl Iterator<Item = Option<f64>>,
    ) -> Self {
        let cells = numbers
            .map(|number| number.map_or(String::new(), |number| format!("{number:.decimals$}")));
        Self { heading, cells: cells.collect(), align_right: true }
    }

    /// The heading, the rule and the cells, all of one width.
    fn lines(&self) -> Vec<String> {
        let width =
            self.cells.iter().map(|cell| cell.chars().count()).fold(self.heading.len(), usize::max);
        let pad = |cell: &str| {
            if self.align_right { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        };
        let rule = format!("{:->width$}", if self.align_right { ":" } else { "" });
        let cells = self.cells.iter().map(|cell| pad(cell));
        [pad(self.heading), rule].into_iter().chain(cells).collect()
    }
}

/// A blank line and a table of the columns that hold anything.
pub fn render_table(columns: Vec<Column>) -> String {
    let columns: Vec<Vec<String>> = columns
        .iter()
        .filter(|column| column.cells.iter().any(|cell| !cell.is_empty()))
        .map(Column::lines)
        .collect();
    let Some(first) = columns.first() else { return String::new() };
    let mut text = String::from("\n");
    for line in 0..first.len() {
        let cells: Vec<&str> = columns.iter().map(|column| column[line].as_str()).collect();
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text
}
