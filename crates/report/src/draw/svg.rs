//! Writes SVG. Styles are attributes and nothing has an id, so a drawing works alone and beside any other.

use std::fmt::{self, Display, Write};

use askama::filters::{Escaper, Html};

use super::colour::{FAINT, INK};

/// Text that stays text.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // XML has no way to write most control characters.
        self.0
            .split(|c: char| c.is_control() && !matches!(c, '\n' | '\t'))
            .try_for_each(|part| Html.write_escaped_str(&mut *f, part))
    }
}

/// A coordinate, to a tenth of a pixel.
pub struct Px(pub f64);

impl Display for Px {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        push_tenths(&mut text, tenths(self.0));
        f.write_str(&text)
    }
}

fn tenths(pixels: f64) -> i32 {
    (pixels.clamp(-1e6, 1e6) * 10.0).round() as i32
}

/// Most of a page is coordinates, and `fmt` takes several times as long over them.
fn push_tenths(text: &mut String, tenths: i32) {
    fn push_digits(text: &mut String, number: u32) {
        if number >= 10 {
            push_digits(text, number / 10);
        }
        text.push((b'0' + (number % 10) as u8) as char);
    }
    if tenths < 0 {
        text.push('-');
    }
    push_digits(text, tenths.unsigned_abs() / 10);
    if tenths % 10 != 0 {
        text.push('.');
        push_digits(text, tenths.unsigned_abs() % 10);
    }
}

/// A path's data, in relative steps, which are shorter to write.
#[derive(Default)]
pub struct Path {
    data: String,
    at: [i32; 2],
}

impl Path {
    fn step(&mut self, command: char, to: [f64; 2]) -> &mut Self {
        let to = to.map(tenths);
        self.data.push(command);
        push_tenths(&mut self.data, to[0] - self.at[0]);
        self.data.push(' ');
        push_tenths(&mut self.data, to[1] - self.at[1]);
        self.at = to;
        self
    }

    pub fn move_to(&mut self, to: [f64; 2]) -> &mut Self {
        self.step('m', to)
    }

    pub fn line_to(&mut self, to: [f64; 2]) -> &mut Self {
        self.step('l', to)
    }

    pub fn segment(&mut self, from: [f64; 2], to: [f64; 2]) -> &mut Self {
        self.move_to(from).line_to(to)
    }

    /// A lone point shows as a dot under round caps.
    pub fn polyline(&mut self, points: &[[f64; 2]]) -> &mut Self {
        match points {
            [] => self,
            [only] => self.segment(*only, *only),
            [first, rest @ ..] => rest.iter().fold(self.move_to(*first), |path, point| path.line_to(*point)),
        }
    }

    pub fn rectangle(&mut self, [x0, x1]: [f64; 2], [y0, y1]: [f64; 2]) -> &mut Self {
        let ([x0, x1], [y0, y1]) = ([x0.min(x1), x0.max(x1)], [y0.min(y1), y0.max(y1)]);
        self.polyline(&[[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]])
    }
}

#[derive(Clone, Copy)]
pub struct Text {
    anchor: &'static str,
    colour: &'static str,
    degrees: i32,
}

impl Text {
    pub const START: Text = Text { anchor: "start", colour: INK, degrees: 0 };
    pub const MIDDLE: Text = Text { anchor: "middle", ..Text::START };
    pub const END: Text = Text { anchor: "end", ..Text::START };

    pub fn colour(self, colour: &'static str) -> Self {
        Self { colour, ..self }
    }

    pub fn turned(self, degrees: i32) -> Self {
        Self { degrees, ..self }
    }
}

pub struct Svg {
    body: String,
    pub width: f64,
    pub height: f64,
    /// Of the strip below `height`.
    pub legend_height: f64,
    pub font: f64,
}

impl Svg {
    pub fn new(width: f64, height: f64, font: f64) -> Self {
        Self { body: String::new(), width, height, legend_height: 0.0, font }
    }

    /// Lets `write!` be used without a result to ignore.
    pub fn write_fmt(&mut self, markup: fmt::Arguments) {
        self.body.write_fmt(markup).expect("a string takes any text");
    }

    /// An estimate that holds for wide fonts.
    pub fn text_width(&self, text: &str) -> f64 {
        let em = |c: char| match c {
            'i' | 'j' | 'l' | 't' | 'f' | 'r' | ' ' | '.' | ',' | '(' | ')' | '-' => 0.37,
            'm' | 'w' | 'M' | 'W' | '−' | '\u{2e80}'.. => 0.95,
            'A'..='Z' => 0.7,
            _ => 0.63,
        };
        text.chars().map(em).sum::<f64>() * self.font
    }

    pub fn shorten(&self, text: &str, width: f64) -> String {
        if self.text_width(text) <= width {
            return text.into();
        }
        let mut used = self.font;
        let fits = |c: &char| {
            used += self.text_width(c.encode_utf8(&mut [0; 4]));
            used <= width
        };
        text.chars().take_while(fits).chain(['…']).collect()
    }

    /// `y` is the middle of the line.
    pub fn text(&mut self, [x, y]: [f64; 2], style: Text, text: &str) {
        if text.is_empty() {
            return;
        }
        let baseline = y + 0.35 * self.font;
        write!(self, r#"<text x="{}" y="{}""#, Px(x), Px(baseline));
        if style.anchor != "middle" {
            write!(self, r#" text-anchor="{}""#, style.anchor);
        }
        if style.colour != INK {
            write!(self, r#" fill="{}""#, style.colour);
        }
        if style.degrees != 0 {
            write!(self, r#" transform="rotate({} {} {})""#, style.degrees, Px(x), Px(y));
        }
        write!(self, ">{}</text>", Escaped(text));
    }

    pub fn no_data(&mut self, at: [f64; 2]) {
        self.text(at, Text::MIDDLE.colour(FAINT), "no values");
    }

    /// `more` is further attributes, each after a space.
    pub fn stroke(&mut self, path: &Path, colour: &str, width: f64, more: &str) {
        if !path.data.is_empty() {
            let (data, width) = (&path.data, Px(width));
            write!(self, r#"<path d="{data}" fill="none" stroke="{colour}" stroke-width="{width}"{more}/>"#);
        }
    }

    pub fn fill(&mut self, path: &Path, colour: &str, opacity: f64) {
        if !path.data.is_empty() {
            write!(self, r#"<path d="{}" fill="{colour}" fill-opacity="{opacity}"/>"#, path.data);
        }
    }

    pub fn clipped(&mut self, [x0, x1]: [f64; 2], [y0, y1]: [f64; 2], draw: impl FnOnce(&mut Svg)) {
        let (x, y, w, h) = (Px(x0), Px(y0), Px(x1 - x0), Px(y1 - y0));
        write!(self, r#"<svg x="{x}" y="{y}" width="{w}" height="{h}" viewBox="{x} {y} {w} {h}">"#);
        draw(self);
        write!(self, "</svg>");
    }

    pub fn finish(self, title: &str, show_legend: bool) -> String {
        let whole = self.height + self.legend_height;
        let shown = Px(if show_legend { whole } else { self.height });
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" xmlns:xlink=\"http://www.w3.org/1999/xlink\" \
             viewBox=\"0 0 {} {shown}\" data-height=\"{}\" role=\"img\" aria-label=\"{}\" \
             font-family=\"Helvetica,Arial,sans-serif\" font-size=\"{}\" fill=\"{INK}\" text-anchor=\"middle\" \
             stroke-linecap=\"round\" stroke-linejoin=\"round\">{}</svg>",
            Px(self.width),
            Px(whole),
            Escaped(title),
            self.font,
            self.body
        )
    }
}
