//! Markup that is well formed by construction.

use std::fmt::{self, Display, Write};
use std::ops::{Add, AddAssign};

/// A piece of a page. Pieces are joined with `+` and `collect`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Html(pub(crate) String);

impl Html {
    /// Text, whatever characters it has.
    pub fn text(text: impl Display) -> Self {
        let mut escaped = String::new();
        for character in text.to_string().chars() {
            match character {
                '<' => escaped.push_str("&lt;"),
                '>' => escaped.push_str("&gt;"),
                '&' => escaped.push_str("&amp;"),
                '"' => escaped.push_str("&quot;"),
                _ if character.is_control() && character != '\n' => escaped.push(char::REPLACEMENT_CHARACTER),
                _ => escaped.push(character),
            }
        }
        Self(escaped)
    }

    /// This as the content of an element. Attributes with an empty value are left out.
    #[must_use]
    pub fn element(self, tag: &'static str, attributes: &[(&'static str, &dyn Display)]) -> Self {
        let mut whole = format!("<{tag}");
        for (name, value) in attributes {
            let value = Self::text(value);
            if !value.0.is_empty() {
                _ = write!(whole, " {name}=\"{value}\"");
            }
        }
        _ = write!(whole, ">{self}</{tag}>");
        Self(whole)
    }

    /// This as the content of an element of a class, which may be empty.
    #[must_use]
    pub fn within(self, tag: &'static str, class: &str) -> Self {
        self.element(tag, &[("class", &class)])
    }

    /// A paragraph.
    pub fn paragraph(text: impl Display) -> Self {
        Self::text(text).within("p", "")
    }

    /// A paragraph that stands out, for what a result leaves out or cannot say.
    pub fn note(text: impl Display) -> Self {
        Self::text(text).within("p", "note")
    }

    /// A heading within a section.
    pub fn heading(text: impl Display) -> Self {
        Self::text(text).within("h3", "")
    }

    /// Text in the font of code.
    pub fn code(text: impl Display) -> Self {
        Self::text(text).within("code", "")
    }

    /// A link to the element of this page with the id `target`.
    pub fn link(target: &str, text: impl Display) -> Self {
        Self::text(text).element("a", &[("href", &format_args!("#{target}"))])
    }

    /// Pieces side by side, as far as the width allows, each under its heading.
    pub fn panels<'a>(panels: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let panel = |(heading, body)| (Self::heading(heading) + body).within("div", "");
        panels.into_iter().map(panel).collect::<Self>().within("div", "panels")
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl AddAssign for Html {
    fn add_assign(&mut self, more: Self) {
        self.0 += &more.0;
    }
}

impl Add for Html {
    type Output = Self;

    fn add(mut self, more: Self) -> Self {
        self += more;
        self
    }
}

impl FromIterator<Self> for Html {
    fn from_iter<T: IntoIterator<Item = Self>>(pieces: T) -> Self {
        pieces.into_iter().fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Page;

    #[test]
    fn text_never_becomes_markup() {
        let name = "a<b>&\"c\"</script>";
        let escaped = "a&lt;b&gt;&amp;&quot;c&quot;&lt;/script&gt;";
        let piece = Html::text(name).element("p", &[("title", &name), ("class", &"")]);
        assert_eq!(piece.to_string(), format!("<p title=\"{escaped}\">{escaped}</p>"));
        let page = Page::new(name).section(name, piece).script("", &format!("[{name:?}]")).to_string();
        assert_eq!((page.matches("</script>").count(), page.matches("<b>").count()), (2, 0));
    }
}
