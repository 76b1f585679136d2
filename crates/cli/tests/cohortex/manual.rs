//! The manual's study files, commands and links.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Lab;

/// Each page, with its text.
fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files = ["", "docs", "docs/tutorials"].map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")).map(|path| {
        let text = fs::read_to_string(&path).unwrap();
        (path, text)
    })
}

fn blocks<'a>(text: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    text.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

#[test]
fn whole_studies_lack_only_their_data() {
    let mut checked = 0;
    for (page, text) in pages() {
        for study in blocks(&text, "toml").filter(|block| block.contains("[study]") && block.contains("use = ")) {
            let local: Vec<_> = study.lines().filter(|line| !line.starts_with("data = ")).collect();
            let planned = Lab::new(&local.join("\n")).cohortex("plan study.toml");
            assert!(planned.stderr.contains("matches no file"), "{}: {}", page.display(), planned.stderr);
            checked += 1;
        }
    }
    assert!(checked >= 5);
}

#[test]
fn commands_and_their_options_exist() {
    let (lab, mut checked) = (Lab::new(""), 0);
    for (page, text) in pages() {
        for line in blocks(&text, "sh").flat_map(str::lines).filter_map(|line| line.strip_prefix("cohortex ")) {
            let arguments = line.split(['#', '&', '|', '>', '\\']).next().unwrap();
            let helped = lab.cohortex(&format!("{arguments} --help"));
            assert_eq!(helped.status, 0, "{}: {line}\n{}", page.display(), helped.stderr);
            checked += 1;
        }
    }
    assert!(checked >= 10);
}

#[test]
fn links_lead_somewhere() {
    for (page, text) in pages() {
        let prose: String = text.split('`').step_by(2).collect();
        for target in prose.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            let exists = target.contains("://") || page.parent().unwrap().join(target).exists();
            assert!(exists, "{} links to {target}", page.display());
        }
    }
}
