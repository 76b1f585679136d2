//! The end of what a program wrote, for the message when it fails.

use std::io::{self, Write};

const SHOWN_BYTES: usize = 4 << 10;
const SHOWN_LINES: usize = 30;
/// More than is shown, so that a secret that begins before the part shown is still seen whole.
const KEPT_BYTES: usize = SHOWN_BYTES + (128 << 10);

#[derive(Default)]
pub struct Tail(Vec<u8>);

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        if self.0.len() > 2 * KEPT_BYTES {
            self.0.drain(..self.0.len() - KEPT_BYTES);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tail {
    /// The last lines, with secrets masked and nothing that would drive a terminal.
    pub fn text(&self, secrets: &[Vec<u8>]) -> String {
        let mut hidden = vec![false; self.0.len()];
        for secret in secrets.iter().map(|secret| secret.trim_ascii()).filter(|secret| !secret.is_empty()) {
            for (at, _) in self.0.windows(secret.len()).enumerate().filter(|(_, bytes)| *bytes == secret) {
                hidden[at..at + secret.len()].fill(true);
            }
        }
        let (start, mut shown) = (self.0.len().saturating_sub(SHOWN_BYTES), Vec::new());
        for at in start..self.0.len() {
            if !hidden[at] {
                shown.push(self.0[at]);
            } else if at == start || !hidden[at - 1] {
                shown.extend(b"***");
            }
        }
        let text = String::from_utf8_lossy(&shown);
        let lines: Vec<_> = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
        let last = lines[lines.len().saturating_sub(SHOWN_LINES)..].iter();
        last.map(|line| line.replace(|c: char| c.is_control() && c != '\t', "")).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_even_where_the_cut_falls_inside_it() {
        let mut tail = Tail::default();
        writeln!(tail, "{}hunter2{}hunter2\0", "x\n".repeat(200_000), ".".repeat(SHOWN_BYTES - 12)).unwrap();
        let text = tail.text(&[b"hunter2".to_vec()]);
        assert!(text.starts_with("***.") && text.ends_with(".***"), "{text}");
    }
}
