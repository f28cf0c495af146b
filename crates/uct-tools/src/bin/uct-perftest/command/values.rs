//! The values of options, as people type them.

use anyhow::{Context, Result, ensure};
use rustix::thread::CpuSet;
use uct::ucs::settings::{Count, Size};

use crate::spec::{Corruption, MAX_ITERATIONS, MAX_PARTS, MAX_RANKS, MAX_SIZE};

/// Sizes that come from one word.
#[derive(Clone, Debug)]
pub(super) struct List(pub(super) Vec<usize>);

#[derive(Clone, Debug)]
pub(crate) struct Cpus(pub(crate) Vec<usize>);

/// The scatter-gather entries of one operation.
#[derive(Clone, Debug)]
pub(super) struct Parts {
    pub(super) lens: Vec<usize>,
    /// What to write instead, if the list looks like one number.
    pub(super) doubt: Option<String>,
}

/// The parsers of settings advise `inf` for a negative number, which no option here takes.
fn unsigned(text: &str) -> Result<&str> {
    ensure!(!text.trim_start().starts_with('-'), "it cannot be negative");
    Ok(text)
}

pub(super) fn count(text: &str) -> Result<u64> {
    let count = unsigned(text)?.parse::<Count>()?.0 as u64;
    ensure!(count <= MAX_ITERATIONS, "the limit is {MAX_ITERATIONS:e}");
    Ok(count)
}

pub(super) fn positive(text: &str) -> Result<u64> {
    Some(count(text)?).filter(|&count| count > 0).context("it must be at least 1")
}

pub(super) fn ranks(text: &str) -> Result<usize> {
    let Count(ranks) = unsigned(text)?.parse()?;
    ensure!(ranks <= MAX_RANKS, "the limit is {MAX_RANKS}");
    Ok(ranks)
}

pub(super) fn threads(text: &str) -> Result<usize> {
    ensure!(!text.contains(':'), "blocks of threads belong to a GPU, and only host memory is tested");
    Ok(positive(text)? as usize)
}

pub(super) fn size(text: &str) -> Result<usize> {
    let Size(size) = unsigned(text)?.parse()?;
    ensure!(size <= MAX_SIZE, "the limit is {}", Size(MAX_SIZE));
    Ok(size)
}

/// Reads `8`, `16,48,8k` or `1k:4`.
pub(super) fn parts(text: &str) -> Result<Parts> {
    let mut parts = Vec::new();
    for entry in text.split(',') {
        let (len, times) = entry.split_once(':').unwrap_or((entry, "1"));
        let times = positive(times)?;
        ensure!(parts.len() as u64 + times <= MAX_PARTS as u64, "the limit is {MAX_PARTS} entries");
        parts.extend(std::iter::repeat_n(size(len)?, times as usize));
    }
    Ok(Parts { lens: parts, doubt: commas_in_a_number(text.trim()) })
}

/// `65,536` and `1,5k` are valid lists, but were hardly meant as such.
fn commas_in_a_number(text: &str) -> Option<String> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (first, rest) = text.split_once(',').filter(|(first, _)| is_digits(first))?;

    let has_thousands = first.len() <= 3 && rest.split(',').all(|group| group.len() == 3 && is_digits(group));
    // Real lists of this shape are made of powers of two, such as 64,128.
    let is_entry = |entry: &str| !entry.starts_with('0') && size(entry).is_ok_and(usize::is_power_of_two);
    let fraction = rest.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let meant = if has_thousands && !text.split(',').all(is_entry) {
        text.replace(',', "")
    } else if fraction != rest && matches!(fraction, "25" | "5" | "75") {
        text.replace(',', ".")
    } else {
        return None;
    };
    Some(format!(
        "-s {text} is unclear: write {meant} for one size, or {first}B,{rest} for a list of entries"
    ))
}

/// Reads `8..64M` as 8, 16, 32 and so on. Both ends count.
pub(super) fn sweep(text: &str) -> Result<List> {
    let ends = ["..=", "...", "..", ":", "-"].iter().find_map(|between| text.split_once(between));
    let (from, to) = ends.context("write a range such as 8..64M")?;
    let (from, to) = (size(from)?, size(to)?);
    ensure!(from <= to, "the smaller size comes first");
    let sizes = std::iter::successors(Some(from), |&size| (size < to).then(|| (size * 2).clamp(1, to)));
    Ok(List(sizes.collect()))
}

/// Reads `3`, `0,2` or `0-3`.
pub(super) fn cpus(text: &str) -> Result<Cpus> {
    let number = |text: &str| {
        let cpu = text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
        cpu.with_context(|| format!("write CPU numbers below {}, such as 0,2 or 0-3", CpuSet::MAX_CPU))
    };
    let mut cpus = Vec::new();
    for entry in text.split(',') {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        let range = number(first)?..=number(last)?;
        ensure!(!range.is_empty(), "the smaller number comes first");
        cpus.extend(range);
        ensure!(cpus.len() <= CpuSet::MAX_CPU, "the limit is {} CPUs", CpuSet::MAX_CPU);
    }
    Ok(Cpus(cpus))
}

pub(super) fn rank(text: &str) -> Result<f64> {
    let rank = text.trim().trim_start_matches(['p', 'P']).trim_end_matches('%').trim().parse().ok();
    rank.filter(|rank| (0.0..=100.0).contains(rank)).context("write a number from 0 to 100, such as 99.9")
}

pub(super) fn corruption(text: &str) -> Result<Corruption> {
    let (operation, byte) = text.split_once(':').context("write an operation and a byte, such as 100:7")?;
    Ok(Corruption { operation: count(operation)?, byte: size(byte)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_single_or_lists() {
        assert_eq!(parts(" 1.5 KiB").unwrap().lens, [1536]);
        assert_eq!(parts("16,48,8k").unwrap().lens, [16, 48, 8192]);
        assert_eq!(parts("1024:3").unwrap().lens, [1024; 3]);
        assert_eq!(parts("64,128").unwrap().lens, [64, 128]);
        assert_eq!(parts("65B,536").unwrap().lens, [65, 536]);
        assert_eq!(parts("8,1k").unwrap().lens, [8, 1024]);
        assert_eq!(parts("1B,5k").unwrap().lens, [1, 5120]);
        for bad in ["", "8,", "8:0", "8:1025", "inf", "65G", "-1"] {
            assert!(parts(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_comma_in_a_number_is_not_taken_for_a_list() {
        let thousands = [("65,536", "65536"), ("1,024", "1024"), ("1,048,576", "1048576"), ("1,064", "1064")];
        for (text, meant) in thousands.into_iter().chain([("1,5k", "1.5k"), ("0,25 MiB", "0.25 MiB")]) {
            assert!(parts(text).unwrap().doubt.unwrap().contains(meant));
        }
        for list in ["64,128", "65B,536", "8,1k", "1B,5k"] {
            assert_eq!(parts(list).unwrap().doubt, None);
        }
    }

    #[test]
    fn a_sweep_doubles_and_has_both_ends() {
        assert_eq!(sweep("8..64").unwrap().0, [8, 16, 32, 64]);
        assert_eq!(sweep("0 .. 5").unwrap().0, [0, 1, 2, 4, 5]);
        assert_eq!(sweep("1k-1k").unwrap().0, [1024]);
        assert_eq!(sweep("8..64M").unwrap().0.len(), 24);
        assert!(sweep("64..8").is_err() && sweep("8").is_err() && sweep("8..inf").is_err());
    }

    #[test]
    fn cpus_and_ranks() {
        assert_eq!(cpus("4, 0-2").unwrap().0, [4, 0, 1, 2]);
        assert!(cpus("2-1").is_err() && cpus("99999").is_err() && cpus("").is_err());
        assert_eq!([rank("99.9").unwrap(), rank("p50").unwrap(), rank("95 %").unwrap()], [99.9, 50.0, 95.0]);
        assert!(rank("101").is_err() && rank("nan").is_err());
    }
}
