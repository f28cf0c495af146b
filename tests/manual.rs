//! The manual's links lead somewhere, its guide shows the example, and the messages and tests that it quotes exist.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| match path.file_name().unwrap().to_string_lossy() {
        name if name.starts_with('.') || name == "target" => vec![],
        _ if path.is_dir() => files(&path, extension),
        name => Vec::from_iter(name.ends_with(extension).then(|| path.clone())),
    };
    paths.flat_map(expand).collect()
}

fn has_anchor(page: &str, anchor: &str) -> bool {
    let headings = page.lines().filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    headings.map(|(_, title)| title.to_lowercase().replace(' ', "-")).any(|title| {
        title.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).eq(anchor.chars())
    })
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in files(root(), ".md") {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.starts_with("http")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            if !target.exists() || !(anchor.is_empty() || has_anchor(&read(target), anchor)) {
                broken.push(format!("{link} in {}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_guide_shows_the_example_that_is_tested() {
    assert!(read("docs/guide.md").contains(&read("examples/sums.rs")));
}

#[test]
fn the_messages_on_the_page_on_trouble_are_in_the_code() {
    let sources = files(root(), ".rs").into_iter().filter(|path| path.iter().any(|name| name == "src"));
    let (code, page): (String, _) = (sources.map(read).collect(), read("docs/trouble.md"));
    let quoted = page.lines().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
    let mut messages = Vec::from_iter(quoted.map(|(message, _)| message).filter(|it| !it.contains('`')));
    assert!(messages.len() > 20, "it quotes only {messages:?}");
    messages.retain(|message| !code.contains(message));
    assert_eq!(messages, [""; 0]);
}

/// Tests are named as `module::test`, where the module is the test's file or the directory that holds it.
fn defines(file: &Path, module: &str, test: &str) -> bool {
    let has_signature =
        |text: String| ["(", "<"].iter().any(|next| text.contains(&format!("fn {test}{next}")));
    file.with_extension("").iter().rev().take(2).any(|name| name == module) && has_signature(read(file))
}

#[test]
fn every_test_that_the_page_on_tests_names_exists() {
    let (page, files) = (read("tests/README.md"), files(root(), ".rs"));
    let situations = page.split("\n## ").find(|section| section.starts_with("Situations")).unwrap();
    let quoted = situations.split('`').skip(1).step_by(2);
    let names = quoted.filter_map(|name| name.split_once("::"));
    let mut tests = Vec::from_iter(names.filter(|(_, test)| test.contains('_')));
    assert!(tests.len() > 50, "the page names only {tests:?}");
    tests.retain(|(module, test)| !files.iter().any(|file| defines(file, module, test)));
    assert_eq!(tests, [], "these tests do not exist");
}
