//! The manual's tutorials work as they are written, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::support::{Lab, REPOSITORY};

/// The contents of a page's code blocks in one language.
fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// Runs a tutorial's `sh` blocks in one shell, and looks for its `text` blocks in the output. Its
/// `console` blocks need the reader's own site, and are not run. Returns the output.
pub(crate) fn follow_tutorial(lab: &Lab, name: &str) -> String {
    let page = fs::read_to_string(format!("{REPOSITORY}/docs/tutorials/{name}.md")).unwrap();
    let commands = code_blocks(&page, "sh").concat();
    assert!(!commands.is_empty());
    lab.write(
        "tutorial.sh",
        &format!("set -e\ntrap 'jobs -p | xargs -r kill' EXIT\n{commands}"),
    );
    let output = lab.sh("bash tutorial.sh");
    for shown in code_blocks(&page, "text") {
        assert!(
            output.contains(shown.trim_end()),
            "{shown}\nis not in\n{output}"
        );
    }
    output
}

#[test]
fn the_replay_tutorial_prints_what_it_shows() {
    let lab = Lab::new();
    follow_tutorial(&lab, "first-replay");
    lab.sh("test -s example/report.html && grep assumed_watts example/cluster.toml");
}

#[test]
fn the_cluster_tutorial_runs_jobs_on_two_nodes_and_prices_them() {
    let output = follow_tutorial(&Lab::new(), "first-cluster");
    assert!(
        ["0: n", "1: n", "EUR"]
            .iter()
            .all(|part| output.contains(part)),
        "{output}"
    );
}

fn pages_in(directory: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

fn prose_of(page: &Path) -> String {
    fs::read_to_string(page)
        .unwrap()
        .split("```")
        .step_by(2)
        .collect()
}

/// As GitHub makes them from headings.
fn anchors_of(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        words.replace(
            |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter),
            "",
        )
    };
    prose_of(page)
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_to_a_heading_in_it() {
    let root = Path::new(REPOSITORY);
    let mut pages = pages_in(&root.join("docs"));
    pages.extend(["README.md", "CHANGELOG.md", "bench/README.md"].map(|name| root.join(name)));
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let mut checked = 0;
    for page in &pages {
        for found in link.captures_iter(&prose_of(page)) {
            let (file, anchor) = found[1].split_once('#').unwrap_or((&found[1], ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_there = target.exists()
                && (anchor.is_empty() || anchors_of(&target).contains(&anchor.into()));
            assert!(
                is_there,
                "{} has a broken link to {}",
                page.display(),
                &found[1]
            );
            checked += 1;
        }
    }
    assert!(checked > pages.len());
}
