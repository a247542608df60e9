//! Columns aligned as kubectl aligns them.

use unicode_width::UnicodeWidthStr;

use super::{Tone, clean, paint};

const GAP: usize = 3;

/// A cell is made from text, or from a tone and text. The text is cleaned.
pub struct Cell {
    tone: Option<Tone>,
    text: String,
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self { tone: None, text: clean(text) }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl<T: AsRef<str>> From<(Tone, T)> for Cell {
    fn from((tone, text): (Tone, T)) -> Self {
        Self { tone: Some(tone), text: clean(text) }
    }
}

pub struct Table {
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        Self { rows: vec![headings.into_iter().map(|heading| (Tone::Strong, heading).into()).collect()] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) -> &mut Self {
        self.rows.push(cells.into_iter().map(Into::into).collect());
        self
    }

    pub fn print(&self) {
        say!("{}", self.lines().join("\n"));
    }

    /// The headings, then a line for each row.
    pub fn lines(&self) -> Vec<String> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest =
            |column| self.rows.iter().filter_map(|row| row.get(column)).map(|cell: &Cell| cell.text.width()).max();
        let widths: Vec<usize> = (0..columns).filter_map(widest).collect();
        self.rows.iter().map(|row| line(row, &widths)).collect()
    }
}

fn line(row: &[Cell], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, width) in row.iter().zip(widths) {
        match cell.tone {
            Some(tone) if !cell.text.is_empty() => line += &paint(tone, &cell.text),
            _ => line += &cell.text,
        }
        line += &" ".repeat(width - cell.text.width() + GAP);
    }
    line.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colour_and_wide_characters_keep_columns_aligned() {
        let mut table = Table::new(["NAME", "STATE"]);
        table.row([(Tone::Bad, "日本語"), (Tone::Good, "Ready")]).row(["a", ""]);
        let text = anstream::adapter::strip_str(&table.lines().join("\n")).to_string();
        assert_eq!(text, "NAME     STATE\n日本語   Ready\na");
    }
}
