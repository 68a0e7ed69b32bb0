//! Tables, and rows of headline figures.

use std::fmt::Display;

use crate::Html;

/// A table with a row of headings.
pub struct Table {
    /// For each column: whether it holds numbers.
    numeric: Vec<bool>,
    head: Html,
    body: Html,
}

impl Table {
    /// A heading that starts with `>` is for a column of numbers, which is set flush right.
    pub fn new(headings: &[&str]) -> Self {
        let numeric = headings.iter().map(|heading| heading.starts_with('>')).collect();
        let mut table = Self { numeric, head: Html::default(), body: Html::default() };
        table.head = table.cells("th", headings.iter().map(|heading| Html::text(heading.trim_start_matches('>'))));
        table
    }

    fn cells(&self, tag: &'static str, cells: impl IntoIterator<Item = Html>) -> Html {
        let cells = cells.into_iter().zip(&self.numeric);
        cells.map(|(cell, &numeric)| cell.within(tag, if numeric { "n" } else { "" })).collect()
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = Html>) {
        self.row_with(&[], cells);
    }

    /// Adds a row with attributes, such as an `id` to link to.
    pub fn row_with(&mut self, attributes: &[(&'static str, &dyn Display)], cells: impl IntoIterator<Item = Html>) {
        self.body += self.cells("td", cells).element("tr", attributes) + Html::text('\n');
    }

    /// Adds a row of one cell across all columns.
    pub fn banner(&mut self, attributes: &[(&'static str, &dyn Display)], content: Html) {
        self.body += content.element("td", &[("colspan", &self.numeric.len())]).element("tr", attributes);
    }

    /// The finished table.
    pub fn html(self) -> Html {
        (self.head.within("tr", "").within("thead", "") + self.body.within("tbody", "")).within("table", "")
    }
}

/// Large figures side by side, each a label and a value.
pub fn figures<'a>(figures: impl IntoIterator<Item = (&'a str, String)>) -> Html {
    let figure = |(label, value)| (Html::text(value).within("b", "") + Html::text(label)).within("div", "");
    figures.into_iter().map(figure).collect::<Html>().within("div", "figures")
}
