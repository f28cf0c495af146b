//! The generated regions of a Markdown page. Each lies between `<!-- bench:NAME -->` and `<!-- /bench:NAME -->`.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};

/// Fails unless the page has all these regions.
pub(super) fn check(page: &Path, names: &[&str]) -> Result<()> {
    let text = read(page)?;
    names.iter().try_for_each(|name| find(&text, name).map(drop))
}

pub(super) fn rewrite(page: &Path, name: &str, content: &str) -> Result<()> {
    let text = replace(read(page)?, name, content)?;
    fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))
}

fn read(page: &Path) -> Result<String> {
    fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))
}

fn replace(mut text: String, name: &str, content: &str) -> Result<String> {
    text.replace_range(find(&text, name)?, &format!("\n\n{}\n\n", content.trim()));
    Ok(text)
}

fn find(text: &str, name: &str) -> Result<Range<usize>> {
    let (opening, closing) = (format!("<!-- bench:{name} -->"), format!("<!-- /bench:{name} -->"));
    let start = text.find(&opening).map(|at| at + opening.len());
    let range = start.and_then(|start| Some(start..start + text[start..].find(&closing)?));
    range.with_context(|| format!("the page has no {opening} that is followed by {closing}"))
}

#[test]
fn only_the_named_region_changes() {
    let page =
        |a| format!("top <!-- bench:ab -->old<!-- /bench:ab --> <!-- bench:a -->{a}<!-- /bench:a --> end");
    assert_eq!(replace(page("old"), "a", "new\n").unwrap(), page("\n\nnew\n\n"));
    assert!(replace(page("old"), "b", "new").is_err());
    assert!(replace("<!-- /bench:a --> <!-- bench:a -->".into(), "a", "new").is_err());
}
