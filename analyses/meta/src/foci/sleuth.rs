//! Sleuth's text format, as people edit it and as spreadsheets save it.

use cohortex_task::{Context, Result};

use super::{Reported, Space};

/// The experiments in order, those without foci too.
pub fn parse(text: &str, file: &str, warn: &mut dyn FnMut(String)) -> Result<Vec<Reported>> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(trim).zip(1..);
    let mut parser = Parser { file, done: Vec::new(), current: None, next: None, space: None };
    let mut after_blank = false;
    while let Some((line, number)) = lines.next() {
        let quoted = line.strip_prefix('"').filter(|rest| rest.trim_start().starts_with('/'));
        if line.chars().all(is_separator) {
            after_blank = true;
            continue;
        } else if let Some(mut rest) = quoted {
            let mut at = number;
            loop {
                let (comment, is_closed) = unquote(rest);
                parser.comment(&comment, at, warn);
                if is_closed {
                    break;
                }
                // Without this, a stray quotation mark would hide the foci up to the next one.
                (rest, at) = (lines.next().filter(|(line, _)| focus(line).is_none()))
                    .with_context(|| format!("{file}, line {number}: the comment's quotation mark is never closed"))?;
            }
        } else if line.starts_with('/') {
            parser.comment(line, number, warn);
        } else {
            let point = focus(line).with_context(|| {
                format!(
                    "{file}, line {number}: `{line:.60}` is not a focus; write three numbers with decimal points, or \
                     start a comment with `//` (a table's name must end in `.tsv` or `.csv`)"
                )
            })?;
            let (space, later_name) = (parser.space, parser.next.take());
            let experiment = parser.experiment(number);
            if let Some((name, _)) = later_name.filter(|_| experiment.name.is_empty()) {
                experiment.name = name;
            }
            if after_blank && !experiment.foci.is_empty() {
                warn(format!(
                    "{file}, line {number}: foci follow a blank line, and stay in `{}`; a comment would start another \
                     experiment",
                    experiment.name
                ));
            }
            experiment.foci.push((point, space));
        }
        after_blank = false;
    }
    parser.done.extend(parser.current);
    Ok(parser.done)
}

struct Parser<'a> {
    file: &'a str,
    done: Vec<Reported>,
    current: Option<Reported>,
    /// The first comment since a `Subjects` line, and its line: the next experiment's name, if this one is empty.
    next: Option<(String, usize)>,
    space: Option<Space>,
}

impl Parser<'_> {
    fn experiment(&mut self, line: usize) -> &mut Reported {
        self.current
            .get_or_insert_with(|| Reported { place: format!("{}, line {line}", self.file), ..Default::default() })
    }

    fn comment(&mut self, line: &str, number: usize, warn: &mut dyn FnMut(String)) {
        let comment = trim(trim(line).trim_start_matches('/'));
        if let Some(stated) = setting(comment, "reference") {
            self.space = Space::stated(stated);
            if self.space.is_none() || stated.contains("et al") {
                let space = self.space.map_or("unstated", Space::name);
                warn(format!("{}, line {number}: `{comment:.60}` makes the space {space}", self.file));
            }
            return;
        }
        if self.current.as_ref().is_some_and(|experiment| !experiment.foci.is_empty()) {
            self.done.extend(self.current.take());
        }
        let stated = setting(comment, "subjects");
        if let Some(subjects) = stated.and_then(self::number) {
            if self.experiment(number).subjects.is_some() {
                let (name, line) = self.next.take().unwrap_or((String::new(), number));
                self.done.extend(self.current.take());
                self.experiment(line).name = name;
            }
            self.experiment(number).subjects = Some(subjects);
            return;
        }
        if stated.is_some() {
            warn(format!(
                "{}, line {number}: `{comment:.60}` is not read as a sample size; write `Subjects=12`",
                self.file
            ));
        }
        let experiment = self.experiment(number);
        if experiment.subjects.is_none() && experiment.name.is_empty() {
            experiment.name = comment.to_owned();
        } else if experiment.subjects.is_some() && !comment.is_empty() {
            self.next.get_or_insert_with(|| (comment.to_owned(), number));
        }
    }
}

fn is_separator(sign: char) -> bool {
    sign.is_whitespace() || sign == ',' || sign == ';'
}

/// Without white space, the byte-order mark of a file that was appended, or a spreadsheet's empty cells.
fn trim(text: &str) -> &str {
    let text = text.trim_matches(|sign: char| sign.is_whitespace() || sign == '\u{feff}');
    if text.ends_with(",,") || text.ends_with(";;") { text.trim_end_matches(is_separator) } else { text }
}

/// A line from inside quotation marks, and whether it closes them.
fn unquote(line: &str) -> (String, bool) {
    let is_closed = line.matches('"').count() % 2 == 1;
    let (inside, after) = if is_closed { line.rsplit_once('"').expect("counted") } else { (line, "") };
    (inside.replace("\"\"", "\"") + after, is_closed)
}

/// The value, if the comment is `key=value` or `key: value`.
fn setting<'a>(comment: &'a str, key: &str) -> Option<&'a str> {
    let (name, value) = comment.split_once(['=', ':'])?;
    name.trim_end().eq_ignore_ascii_case(key).then(|| value.trim_matches(is_separator))
}

fn number(text: &str) -> Option<f64> {
    text.replace(['\u{2212}', '\u{2013}'], "-").parse().ok().filter(|value: &f64| value.is_finite())
}

fn focus(line: &str) -> Option<[f64; 3]> {
    // Between digits, and beside another separator, a comma is a decimal one: `1,5;2` lacks a number.
    let joins_digits = |three: &[u8]| three[0].is_ascii_digit() && three[1] == b',' && three[2].is_ascii_digit();
    if line.contains(['\t', ';']) && line.as_bytes().windows(3).any(joins_digits) {
        return None;
    }
    let mut numbers = line.split(is_separator).filter(|part| !part.is_empty()).map(number);
    let point = [numbers.next()??, numbers.next()??, numbers.next()??];
    numbers.next().is_none().then_some(point)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each experiment as `name/subjects/foci`, and the warnings.
    fn read(text: &str) -> (Vec<String>, Vec<String>) {
        let mut warnings = Vec::new();
        let experiments = parse(text, "foci.txt", &mut |warning| warnings.push(warning)).unwrap();
        let show = |e: &Reported| format!("{}/{}/{}", e.name, e.subjects.unwrap_or(0.0), e.foci.len());
        (experiments.iter().map(show).collect(), warnings)
    }

    #[test]
    fn edited_and_resaved_files_read_as_the_clean_one() {
        let content = |text| {
            let experiments = parse(text, "foci.txt", &mut |warning| panic!("{warning}")).unwrap();
            experiments.into_iter().map(|e| (e.name, e.subjects, e.foci)).collect::<Vec<_>>()
        };
        let expected = [
            ("A, \"b\"".to_owned(), Some(12.0), vec![([-0.78, 2.0, 3.0], Some(Space::Mni))]),
            ("C".to_owned(), Some(9.0), vec![([4.0, -5.0, 6.0], Some(Space::Talairach))]),
        ];
        for text in [
            "// Reference=MNI\n// A, \"b\"\n// Subjects=12\n-0.78\t2\t3\n\n// Reference=Talairach\n// C\n// Subjects=9\n4 -5 6",
            "/reference : mni152\r//\r///A, \"b\"\t\t\r//SUBJECTS: 12\r-.78, 2,\u{a0}3\r//subjects=9\r//C\r//Reference=TAL\r4 \u{2212}5 +6\r",
            "// Reference=MNI,,\r\n\"// A, \"\"b\"\"\n1 2 3\",,\r\n// Subjects=12,,\r\n-0.78,2,3\r\n,,\r\n\u{feff}// Reference=tal;;\n// C;;\n// Subjects=9;;\n4;\u{2013}5;6",
        ] {
            assert_eq!(content(text), expected, "{text:?}");
        }
    }

    #[test]
    fn an_empty_experiment_ends_at_its_size() {
        let (experiments, _) = read(
            "// a\n// Subjects=1\n\n// b\n// more\n// Subjects=2\n1 2 3\n// Subjects=3\n// c\n// Subjects=4\n1 2 3\n// d",
        );
        assert_eq!(experiments, ["a/1/0", "b/2/1", "/3/0", "c/4/1", "d/0/0"]);
    }

    #[test]
    fn doubtful_lines_are_warned_of() {
        let (experiments, warnings) = read("// Reference=native\n// a\n// Subjects=12 men\n\n1 2 3\n\n4 5 6\n");
        assert_eq!(experiments, ["a/0/2"]);
        let lines: Vec<_> = warnings.iter().map(|warning| warning.split(':').next().unwrap()).collect();
        assert_eq!(lines, ["foci.txt, line 1", "foci.txt, line 3", "foci.txt, line 7"]);
    }

    #[test]
    fn a_malformed_line_is_refused_with_its_number() {
        for line in [
            "1 2",
            "1 2 3 4",
            "1,5 2,5 3,5",
            "1,5\t2",
            "1 nan 3",
            "1 - 2 3",
            "1 \u{2212}-2 3",
            "x y z",
            "\"// open\n1 2 3\n\"// b\"",
        ] {
            let error = parse(&format!("// a\r\n1 2 3\r\n{line}\r\n"), "foci.txt", &mut drop).unwrap_err();
            assert!(error.to_string().starts_with("foci.txt, line 3: "), "{line}: {error}");
        }
    }
}
