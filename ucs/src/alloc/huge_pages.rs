//! What the system says about huge pages.

use std::num::NonZero;
use std::{fs, io};

use once_cell::race::OnceNonZeroUsize;

use super::error::skipped;

const THP: &str = "/sys/kernel/mm/transparent_hugepage";

/// The size of a transparent huge page.
pub(super) fn transparent_size() -> io::Result<usize> {
    static SIZE: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let read = || fs::read_to_string(format!("{THP}/hpage_pmd_size")).ok()?.trim().parse().ok();
    remember(&SIZE, read).ok_or_else(|| skipped("the system reports no transparent huge page size"))
}

/// The size of the reserved huge pages that `MAP_HUGETLB` gives.
///
/// # Errors
/// If the system reports none.
pub fn reserved_size() -> io::Result<usize> {
    static SIZE: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let read = || size_in_meminfo(&fs::read_to_string("/proc/meminfo").ok()?);
    remember(&SIZE, read).ok_or_else(|| skipped("/proc/meminfo reports no huge page size"))
}

/// Checks that transparent huge pages of `size` are on, which can change at any time.
pub(super) fn check_transparent(size: usize) -> io::Result<()> {
    let mode = |directory: &str| fs::read_to_string(format!("{THP}/{directory}/enabled")).unwrap_or_default();
    if rustix::thread::transparent_huge_pages_are_disabled().unwrap_or(false) {
        Err(skipped("transparent huge pages are off for this process"))
    } else if is_on(&mode("."), &mode(&format!("hugepages-{}kB", size / 1024))) {
        Ok(())
    } else {
        Err(skipped(&format!("transparent huge pages are off in {THP}")))
    }
}

/// Keeps only a success: reading can fail for a while, for want of a file descriptor.
fn remember(size: &OnceNonZeroUsize, read: impl FnOnce() -> Option<usize>) -> Option<usize> {
    let read = || read().filter(|n| n.is_power_of_two()).and_then(NonZero::new).ok_or(());
    size.get_or_try_init(read).ok().map(NonZero::get)
}

fn size_in_meminfo(meminfo: &str) -> Option<usize> {
    let field = meminfo.lines().find_map(|line| line.strip_prefix("Hugepagesize:"))?;
    field.trim().strip_suffix("kB")?.trim().parse::<usize>().ok()?.checked_mul(1024)
}

/// Newer kernels have a mode for each size, which overrides the global one.
fn is_on(global: &str, for_size: &str) -> bool {
    let mode = if for_size.is_empty() || for_size.contains("[inherit]") { global } else { for_size };
    mode.contains("[always]") || mode.contains("[madvise]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_comes_from_meminfo() {
        assert_eq!(size_in_meminfo("HugePages_Free: 0\nHugepagesize:   524288 kB\n"), Some(512 << 20));
        assert_eq!(size_in_meminfo("MemTotal: 1 kB\n"), None);
    }

    #[test]
    fn the_mode_for_a_size_overrides_the_global_mode() {
        let (on, off) = ("always [madvise] never", "always madvise [never]");
        assert!(is_on(on, "") && is_on(on, "always [inherit] never") && is_on(off, on));
        assert!(!is_on(off, "") && !is_on(off, "always [inherit] never") && !is_on(on, off));
        assert!(!is_on("", ""));
    }
}
