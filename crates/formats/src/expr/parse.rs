//! From an expression's text to its operations in postfix order.

use anyhow::{Error, Result, anyhow};

use super::{Binary, Operation, Unary};
use crate::table::truth;

/// How deep parentheses, functions and signs may nest.
const NESTING_LIMIT: usize = 64;

const COMPARISON: u8 = 3;
const PREFIX: u8 = 6;

/// Each with its binding power; a spelling comes before those that it starts with.
const OPERATORS: [(&str, Binary, u8); 12] = [
    ("||", Binary::Or, 1),
    ("&&", Binary::And, 2),
    ("==", Binary::Equal, COMPARISON),
    ("!=", Binary::Unequal, COMPARISON),
    ("<=", Binary::AtMost, COMPARISON),
    (">=", Binary::AtLeast, COMPARISON),
    ("<", Binary::Less, COMPARISON),
    (">", Binary::Greater, COMPARISON),
    ("+", Binary::Add, 4),
    ("-", Binary::Subtract, 4),
    ("*", Binary::Multiply, 5),
    ("/", Binary::Divide, 5),
];

const FUNCTIONS: [(&str, Unary); 3] = [("abs", Unary::Abs), ("log", Unary::Log), ("missing", Unary::Missing)];

pub(super) fn parse(text: &str) -> Result<Vec<Operation>> {
    let mut parser = Parser { text, rest: text.trim_start(), program: Vec::new() };
    parser.expression(0, 0)?;
    if parser.rest.is_empty() { Ok(parser.program) } else { Err(parser.no_operator()) }
}

struct Parser<'a> {
    text: &'a str,
    /// What is still to be read, without leading spaces.
    rest: &'a str,
    program: Vec<Operation>,
}

fn in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '.'
}

impl<'a> Parser<'a> {
    fn advance(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && !self.advance(token.len()).is_empty()
    }

    fn word(&self) -> &'a str {
        self.rest.split(|c| !in_name(c)).next().unwrap_or_default()
    }

    fn error(&self, problem: &str) -> Error {
        let place = if self.rest.is_empty() { "at its end".into() } else { format!("at `{:.20}`", self.rest) };
        anyhow!("cannot read `{:.200}` {place}: {problem}", self.text)
    }

    fn no_operator(&self) -> Error {
        let word = self.word().to_ascii_lowercase();
        self.error(match self.rest.chars().next() {
            None => "a `)` is missing",
            Some(')') => "this `)` closes nothing",
            Some('=') => "write `==` to compare",
            Some(c) if c == '&' || word == "and" => "write `&&` for and",
            Some(c) if c == '|' || word == "or" => "write `||` for or",
            Some(',') => "write numbers with a decimal point",
            _ => "expected an operator; a name with spaces or other signs goes in backticks",
        })
    }

    /// Reads operators that bind more tightly than `power`.
    fn expression(&mut self, power: u8, depth: usize) -> Result<()> {
        self.operand(depth)?;
        let mut compared = false;
        while let Some(&(token, operator, binds)) = OPERATORS.iter().find(|(token, ..)| self.rest.starts_with(token)) {
            if binds <= power {
                break;
            }
            if binds == COMPARISON && std::mem::replace(&mut compared, true) {
                return Err(self.error("comparisons do not chain; join them with `&&`"));
            }
            self.advance(token.len());
            self.expression(binds, depth)?;
            self.program.push(Operation::Binary(operator));
        }
        Ok(())
    }

    fn parenthesised(&mut self, depth: usize) -> Result<()> {
        self.expression(0, depth + 1)?;
        if self.eat(")") { Ok(()) } else { Err(self.no_operator()) }
    }

    fn operand(&mut self, depth: usize) -> Result<()> {
        if depth > NESTING_LIMIT {
            return Err(self.error(&format!("it nests more than {NESTING_LIMIT} deep")));
        }
        let operation = match self.rest.chars().next() {
            Some('(') => {
                self.advance(1);
                return self.parenthesised(depth);
            }
            Some(sign @ ('+' | '-' | '!')) => {
                self.advance(1);
                self.expression(PREFIX, depth + 1)?;
                match sign {
                    '-' => Operation::Unary(Unary::Negate),
                    '!' => Operation::Unary(Unary::Not),
                    _ => return Ok(()),
                }
            }
            Some('`') => Operation::Name(self.quoted('`')?.to_owned()),
            Some(quote @ ('\'' | '"')) => Operation::Text(self.quoted(quote)?.to_owned()),
            Some(c) if c.is_ascii_digit() || c == '.' && self.rest[1..].starts_with(|c: char| c.is_ascii_digit()) => {
                Operation::Number(self.number()?)
            }
            Some(c) if in_name(c) => self.named(depth)?,
            _ => return Err(self.error("expected a name, a number or 'text'")),
        };
        self.program.push(operation);
        Ok(())
    }

    fn quoted(&mut self, quote: char) -> Result<&'a str> {
        let length = self.rest[1..].find(quote).ok_or_else(|| self.error("the quotation is never closed"))?;
        Ok(&self.advance(length + 2)[1..=length])
    }

    fn number(&mut self) -> Result<f64> {
        let mut length = self.word().len();
        if self.word().ends_with(['e', 'E']) && self.rest[length..].starts_with(['+', '-']) {
            length += 1 + self.rest[length + 1..].bytes().take_while(u8::is_ascii_digit).count();
        }
        let value = self.rest[..length].parse();
        let value =
            value.map_err(|_| self.error("this is no number; a name that starts with a digit goes in backticks"))?;
        self.advance(length);
        Ok(value)
    }

    fn named(&mut self, depth: usize) -> Result<Operation> {
        let name = self.word();
        if !self.rest[name.len()..].trim_start().starts_with('(') {
            self.advance(name.len());
            return Ok(
                truth(name).map_or_else(|| Operation::Name(name.into()), |truth| Operation::Number(truth.into()))
            );
        }
        let Some(&(_, function)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            return Err(self.error("the functions are `abs`, `log` and `missing`; any other name goes in backticks"));
        };
        self.advance(name.len());
        self.eat("(");
        self.parenthesised(depth)?;
        Ok(Operation::Unary(function))
    }
}
