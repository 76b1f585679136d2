//! The file's text, and errors that point into it.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use anyhow::Context;
use thiserror::Error;

use crate::MAX_STUDY_BYTES;

/// A mistake in the study, ready to print. The exit status is 2.
#[derive(Clone, Debug, Error)]
#[error("{0}")]
pub struct StudyError(pub String);

#[derive(Clone, Debug)]
pub struct StudyText {
    /// Absolute.
    pub path: String,
    pub content: String,
}

impl StudyText {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut content = String::new();
            let file = std::fs::File::open(path)?;
            std::io::Read::read_to_string(&mut std::io::Read::take(file, MAX_STUDY_BYTES as u64 + 4), &mut content)?;
            anyhow::Ok(Self {
                path: std::path::absolute(path)?.to_str().context("its path is not UTF-8")?.into(),
                content,
            })
        };
        read().map_err(|error| StudyError(format!("cannot read the study file {}: {error}", path.display())).into())
    }

    pub fn error(&self, span: Option<Range<usize>>, message: impl Into<String>) -> StudyError {
        let message = message.into();
        let Some(span) = span else { return StudyError(format!("{}: {message}", self.path)) };
        let first_line = self.content[span.clone()].find(['\r', '\n']).map_or(span.end, |end| span.start + end);
        let marked = AnnotationKind::Primary.span(span.start..first_line);
        let snippet = Snippet::source(&self.content).path(&self.path).annotation(marked);
        let report = [Group::with_title(Level::ERROR.no_name().primary_title(message)).element(snippet)];
        StudyError(Renderer::plain().render(&report))
    }

    pub(crate) fn toml_error(&self, error: &toml::de::Error, fallback: Option<Range<usize>>) -> StudyError {
        self.error(error.span().or(fallback), error.message())
    }

    /// Such as `study.toml:12`.
    pub fn place(&self, span: &Range<usize>) -> String {
        let line = 1 + self.content.as_bytes()[..span.start].iter().filter(|&&byte| byte == b'\n').count();
        format!("{}:{line}", self.path.rsplit('/').next().unwrap_or_default())
    }
}
