//! Placeholders in arguments.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

/// No argument can hold this character, so it can mark the placeholders that are left for the worker.
const MARK: char = '\0';

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase()) && text.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_'
}

/// The name in the `{name}` that `text` starts with.
fn leading_name(text: &str) -> Option<&str> {
    let inner = text.strip_prefix('{')?;
    let (name, rest) = inner.split_at(inner.find(|c| !is_name_character(c))?);
    (is_name(name) && rest.starts_with('}')).then_some(name)
}

/// `{name}` is a placeholder, `{{name}}` is the text `{name}`, and every other brace is itself.
pub fn parse(argument: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (at, _) in argument.match_indices('{') {
        let Some(name) = leading_name(&argument[at..]) else { continue };
        let end = at + name.len() + 2;
        if argument[done..at].ends_with('{') && argument[end..].starts_with('}') {
            pieces.extend([Piece::Text(&argument[done..at - 1]), Piece::Text(&argument[at..end])]);
            done = end + 1;
        } else {
            pieces.extend([Piece::Text(&argument[done..at]), Piece::Placeholder(name)]);
            done = end;
        }
    }
    pieces.push(Piece::Text(&argument[done..]));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

pub fn placeholders(argument: &str) -> impl Iterator<Item = &str> {
    parse(argument).into_iter().filter_map(|piece| match piece {
        Piece::Placeholder(name) => Some(name),
        Piece::Text(_) => None,
    })
}

/// An argument as the key has it: values are filled in, while paths and resources are still placeholders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Argument(Rc<str>);

impl Argument {
    pub fn new(written: &str) -> Self {
        Self::from_pieces(parse(written))
    }

    pub fn placeholder(name: &str) -> Self {
        Self::from_pieces([Piece::Placeholder(name)])
    }

    fn from_pieces<'a>(pieces: impl IntoIterator<Item = Piece<'a>>) -> Self {
        let mut marked = String::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => marked.push_str(text),
                Piece::Placeholder(name) => {
                    marked.push(MARK);
                    marked.push_str(name);
                    marked.push(MARK);
                }
            }
        }
        Self(marked.into())
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let pieces = self.0.split(MARK).enumerate().filter(|(_, text)| !text.is_empty());
        pieces.map(|(at, text)| if at % 2 == 0 { Piece::Text(text) } else { Piece::Placeholder(text) })
    }

    /// Fills in the placeholders that have a value. An argument without any stays shared.
    pub fn fill<'a>(&'a self, value: impl Fn(&str) -> Option<&'a str>) -> Self {
        let filled = |piece| match piece {
            Piece::Placeholder(name) => value(name).map_or(piece, Piece::Text),
            Piece::Text(_) => piece,
        };
        if self.pieces().all(|piece| filled(piece) == piece) {
            return self.clone();
        }
        Self::from_pieces(self.pieces().map(filled))
    }

    /// The text, if no placeholder is left.
    pub fn literal(&self) -> Option<&str> {
        (!self.0.contains(MARK)).then_some(&self.0)
    }

    /// The placeholder that is the whole argument.
    pub fn lone_placeholder(&self) -> Option<&str> {
        self.0.strip_prefix(MARK)?.strip_suffix(MARK).filter(|name| !name.contains(MARK))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(written: &str) -> String {
        let value = |name: &str| Some(if name == "subject" { "01" } else { "{out}" });
        Argument::new(written).fill(value).literal().unwrap().to_owned()
    }

    #[test]
    fn only_lower_case_names_in_braces_are_placeholders() {
        assert_eq!(filled("sub-{subject}/{subject}"), "sub-01/01");
        assert_eq!(filled("{{subject}} {{{subject}}} {{subject} {subject}}"), "{subject} {{subject}} {01 01}");
        for literal in ["${HOME}", "{ n++ }", "{print $1}", "{}", "{", "}{", "{1}", "{é}", "a{2,3}", "{{ x }}", ""] {
            assert_eq!(filled(literal), literal);
        }
    }

    #[test]
    fn a_value_is_never_read_as_a_placeholder() {
        assert_eq!(filled("{other}"), "{out}");
    }

    #[test]
    fn placeholders_without_a_value_are_left_for_the_worker() {
        let argument = Argument::new("{out}{tmp}/{subject}").fill(|name| (name == "subject").then_some("01"));
        let expected = [Piece::Placeholder("out"), Piece::Placeholder("tmp"), Piece::Text("/01")];
        assert_eq!(argument.pieces().collect::<Vec<_>>(), expected);
        assert_eq!(argument.lone_placeholder(), None);
        assert_eq!(Argument::new("{out}").lone_placeholder(), Some("out"));
    }
}
