//! Self-contained HTML pages: one file with no outside reference, whose plots are drawn here as SVG.
//!
//! Text becomes markup only through [`Html`], which escapes it, so a name from a user's binary stays a name.
//!
//! ```
//! use recubin_page::{Html, Page, Table};
//!
//! let mut table = Table::new(&["kernel", ">calls"]);
//! table.row([Html::text("sum<float>"), Html::text(12)]);
//! let page = Page::new("Calls").section("By kernel", table.html()).to_string();
//! assert!(page.contains("sum&lt;float&gt;"));
//! ```

mod format;
mod html;
mod plot;
mod table;

use std::fmt;

pub use format::{count, percent, short};
pub use html::Html;
pub use plot::{Axis, Plot, Series, bars, heat, heat_map};
pub use table::{Table, figures};

/// A page of sections. Its text is what it displays as.
pub struct Page {
    title: String,
    sections: Vec<(String, Html)>,
    scripts: Html,
}

impl Page {
    /// A page with nothing but its title.
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), sections: Vec::new(), scripts: Html::default() }
    }

    /// Adds a section. One without a heading is left out of the list at the top.
    #[must_use]
    pub fn section(mut self, heading: impl Into<String>, body: Html) -> Self {
        self.sections.push((heading.into(), body));
        self
    }

    /// Adds a script of ours, which finds `json` in the element whose id is `data`.
    #[must_use]
    pub fn script(mut self, source: &'static str, json: &str) -> Self {
        // JSON has this character only in strings, where the escape means the same.
        let json = json.replace('<', "\\u003c");
        self.scripts.0 += &format!("<script id=\"data\" type=\"application/json\">{json}</script>\n");
        self.scripts.0 += &format!("<script type=\"module\">\n{source}</script>\n");
        self
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (title, style) = (Html::text(&self.title), include_str!("page.css"));
        writeln!(f, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(f, "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">")?;
        writeln!(f, "<link rel=\"icon\" href=\"data:,\">\n<title>{title}</title>\n<style>\n{style}</style>")?;
        write!(f, "<header><h1>{title}</h1><nav>")?;
        let headed = || self.sections.iter().enumerate().filter(|(_, (heading, _))| !heading.is_empty());
        headed().try_for_each(|(number, (heading, _))| Html::link(&format!("section-{number}"), heading).fmt(f))?;
        writeln!(f, "</nav></header>\n<main>")?;
        for (number, (heading, body)) in self.sections.iter().enumerate() {
            let heading = if heading.is_empty() { Html::default() } else { Html::text(heading).within("h2", "") };
            writeln!(f, "<section id=\"section-{number}\">{heading}{body}</section>")?;
        }
        writeln!(f, "</main>\n{}</html>", self.scripts)
    }
}
