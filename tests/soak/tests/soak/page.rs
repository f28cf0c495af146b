//! The page names tests as `module::test`, where the module is the test's file or the directory that holds it.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let expand = |path: PathBuf| match path.file_name().unwrap().to_string_lossy() {
        name if name.starts_with('.') || name == "target" => vec![],
        name if name.ends_with(".rs") => vec![path.clone()],
        _ if path.is_dir() => sources(&path),
        _ => vec![],
    };
    paths.flat_map(expand).collect()
}

fn defines(file: &Path, module: &str, test: &str) -> bool {
    let has_signature =
        |text: String| ["(", "<"].iter().any(|next| text.contains(&format!("fn {test}{next}")));
    file.with_extension("").iter().rev().take(2).any(|name| name == module)
        && has_signature(fs::read_to_string(file).unwrap())
}

#[test]
fn every_test_that_it_names_exists() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let (page, files) = (fs::read_to_string(workspace.join("tests/README.md")).unwrap(), sources(workspace));
    let situations = page.split("\n## ").find(|section| section.starts_with("Situations")).unwrap();
    let quoted = situations.split('`').skip(1).step_by(2);
    let names = quoted.filter_map(|name| name.split_once("::"));
    let mut tests = Vec::from_iter(names.filter(|(_, test)| test.contains('_')));
    assert!(tests.len() > 50, "the page names only {tests:?}");
    tests.retain(|(module, test)| !files.iter().any(|file| defines(file, module, test)));
    assert_eq!(tests, [], "these tests do not exist");
}
