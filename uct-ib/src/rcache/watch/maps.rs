//! Which memory is private and anonymous.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use crate::rcache::span::Span;

pub(super) fn open() -> io::Result<impl BufRead> {
    File::open("/proc/self/maps").map(BufReader::new)
}

/// The whole mappings that `pages` lie in, if those are all private and anonymous and leave no gap.
pub(super) fn private_mappings_around(maps: impl BufRead, pages: Span) -> Option<Span> {
    let mut found: Option<Span> = None;
    // A file's name need not be text.
    for line in maps.split(b'\n') {
        let (mapping, is_private) = parse(&String::from_utf8_lossy(&line.ok()?))?;
        let next = found.map_or(pages.start, |found| found.end);
        if mapping.end <= next {
            continue;
        }
        if mapping.start > next || !is_private {
            return None;
        }
        if found.insert(found.unwrap_or(mapping).hull(mapping)).covers(pages) {
            return found;
        }
    }
    None
}

/// Reads `start-end rights offset device inode name`.
fn parse(line: &str) -> Option<(Span, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let ((start, end), rights, inode) = (fields.next()?.split_once('-')?, fields.next()?, fields.nth(2)?);
    let address = |text| usize::from_str_radix(text, 16).ok();
    Some((Span { start: address(start)?, end: address(end)? }, rights.ends_with('p') && inode == "0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unbroken_private_anonymous_memory_qualifies() {
        let maps = b"1000-2000 r--p 00000000 08:01 77 /a \xff name\n\
            2000-4000 rw-p 00000000 00:00 0 [heap]\n\
            4000-6000 r--p 00000000 00:00 0\n\
            7000-8000 rw-p 00000000 00:00 0\n\
            8000-9000 rw-s 00000000 00:01 5 /dev/zero (deleted)\n";
        let around = |start, end| private_mappings_around(&maps[..], Span { start, end });
        assert_eq!(around(0x3000, 0x4000), Some(Span { start: 0x2000, end: 0x4000 }));
        assert_eq!(around(0x3000, 0x5000), Some(Span { start: 0x2000, end: 0x6000 }));
        for (start, end) in [(0x1000, 0x3000), (0x5000, 0x8000), (0x7000, 0x9000), (0x9000, 0xa000)] {
            assert_eq!(around(start, end), None, "{start:#x}");
        }
    }
}
