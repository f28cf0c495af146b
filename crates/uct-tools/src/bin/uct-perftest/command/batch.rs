//! Batch files: each line is a name and then test options.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use super::{TestOptions, foreign};

const MAX_BYTES: u64 = 1 << 20;
const MAX_PROBLEM: usize = 600;

pub(super) struct Line {
    pub(super) name: String,
    /// Or what is wrong with the line, which keeps no other from running.
    pub(super) options: Result<TestOptions, String>,
}

#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct Flags {
    #[command(flatten)]
    options: TestOptions,
}

pub(super) fn read(path: &Path) -> Result<Vec<Line>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is longer than the limit of 1 MiB", path.display());

    let mut lines = Vec::new();
    for (number, text) in (1..).zip(decode(&bytes).replace("\r\n", "\n").split(['\n', '\r'])) {
        lines.extend(parse(text).map(|Line { name, options }| Line {
            name,
            options: options.map_err(|why| format!("{} line {number}: {why}", path.display())),
        }));
    }
    ensure!(!lines.is_empty(), "{} has no tests", path.display());
    Ok(lines)
}

/// Reads UTF-8, UTF-16 with its byte order mark, or else Latin-1.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => str::from_utf8(bytes)
            .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), str::to_owned),
    }
}

fn parse(text: &str) -> Option<Line> {
    // Editors and web pages leave invisible marks, and turn hyphens into dashes.
    let text = text.replace(['\u{feff}', '\u{200b}', '\u{1a}'], "").replace(['\u{2013}', '\u{2212}'], "-");
    let words: Vec<_> = text.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
    let (name, flags) = words.split_first()?;
    let options = if name.starts_with('-') {
        Err(format!("a line starts with a name, such as: small {}", words.join(" ")))
    } else {
        let parsed = Flags::try_parse_from(flags.iter().map(|word| foreign::respell(word.into())));
        parsed.map(|flags| flags.options).map_err(|usage| uct_tools::usage_problem(&usage))
    };
    // Every combination that a bad line is part of keeps its message.
    let options = options.map_err(|why| why.chars().take(MAX_PROBLEM).collect());
    Some(Line { name: (*name).to_owned(), options })
}
