//! Allocation methods, their order and their failures.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use proptest::prelude::*;
use rustix::param::page_size;
use rustix::thread::{disable_transparent_huge_pages, transparent_huge_pages_are_disabled};
use ucs::alloc::Method::{self, Heap, Huge, Md, Mmap, Thp};
use ucs::alloc::{AllocError, Allocation, Backing, Request, Source};

/// Tests take turns, as some depend on a free address or change the process's huge page mode.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes past the harness's capture, so that a skip always shows.
fn skip(why: &str) {
    io::stderr().write_all(format!("skipped: {why}\n").as_bytes()).unwrap();
}

fn request(len: usize, methods: &[Method]) -> Request<'_> {
    Request::new("test", len).methods(methods)
}

/// Checks that the memory is aligned, long enough, zeroed and writable.
fn check(mut memory: Allocation, len: usize, unit: usize) {
    assert_eq!((memory.as_ptr().addr() % unit, memory.len()), (0, len.next_multiple_of(unit)));
    assert!(memory.iter().all(|&byte| byte == 0));
    memory.fill(0xff);
}

fn meminfo(field: &str) -> usize {
    let text = fs::read_to_string("/proc/meminfo").unwrap();
    text.lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok())
        .unwrap_or(0)
}

#[derive(Debug)]
enum Domain {
    Unable,
    Failing,
    Short,
    Dirty,
}

impl Source for Domain {
    fn name(&self) -> &str {
        "mock"
    }

    fn can_allocate(&self) -> bool {
        !matches!(self, Self::Unable)
    }

    fn allocate(&self, len: usize) -> io::Result<Box<dyn Backing>> {
        let len = match self {
            Self::Unable | Self::Failing => return Err(io::Error::other(format!("{self:?}"))),
            Self::Short => 1,
            Self::Dirty => len,
        };
        let mut memory = request(len, &[Heap]).allocate().unwrap();
        memory.fill(0xaa);
        Ok(Box::new(memory))
    }
}

proptest! {
    #[test]
    fn the_first_usable_method_gives_whole_zeroed_pages(len in 1..100_000usize, heap_first: bool) {
        let _turn = turn();
        let methods = if heap_first { [Md, Heap, Mmap] } else { [Md, Mmap, Heap] };
        let memory = request(len, &methods).allocate().unwrap();
        prop_assert_eq!(memory.method(), methods[1]);
        check(memory, len, page_size());
    }
}

#[test]
fn small_requests_stay_small() {
    let _turn = turn();
    check(Request::new("test", 1).allocate().unwrap(), 1, page_size());
    check(request(1, &[Huge, Thp, Heap]).allocate().unwrap(), 1, page_size());
}

#[test]
fn impossible_requests_are_refused() {
    let _turn = turn();
    assert!(matches!(request(0, &[Mmap]).allocate(), Err(AllocError::ZeroLength)));
    assert!(matches!(request(1, &[]).allocate(), Err(AllocError::NoMethods)));
    for len in [usize::MAX, usize::MAX - page_size(), isize::MAX as usize] {
        assert!(matches!(request(len, &[Heap]).allocate(), Err(AllocError::TooLarge(_))));
    }
    for address in [0, page_size() + 1, page_size().wrapping_neg()] {
        assert!(matches!(request(1, &[Mmap]).at(address).allocate(), Err(AllocError::BadAddress(_))));
    }
}

#[test]
fn total_failure_gives_each_reason() {
    let _turn = turn();
    let methods = [Md, Thp, Heap, Mmap, Huge];
    let message = request(isize::MAX as usize - page_size(), &methods).allocate().unwrap_err().to_string();
    for part in ["[md: skipped", "[thp: ", "[heap: out of memory", "vm.max_map_count", "[huge: "] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn the_first_able_domain_is_used_and_its_memory_zeroed() {
    let _turn = turn();
    let domains: [&dyn Source; 3] = [&Domain::Unable, &Domain::Dirty, &Domain::Failing];
    let memory = request(10, &[Md, Mmap]).domains(&domains).allocate().unwrap();
    assert_eq!((memory.method(), memory.backing().map(Allocation::method)), (Md, Some(Heap)));
    check(memory, 10, page_size());
    assert_eq!(request(10, &[Md, Mmap]).domains(&domains[..1]).allocate().unwrap().method(), Mmap);
}

#[test]
fn a_failing_domain_ends_the_search() {
    let _turn = turn();
    for (domain, reason) in [(Domain::Failing, "Failing"), (Domain::Short, "gave only")] {
        let error = request(1 << 20, &[Md, Mmap]).domains(&[&domain, &Domain::Dirty]).allocate().unwrap_err();
        assert!(matches!(error, AllocError::Domain { .. }) && error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_fixed_address_is_honoured_and_never_replaces_a_mapping() {
    let _turn = turn();
    // The middle of a large hole is safe from the small mappings of starting threads.
    let address = request(1 << 28, &[Mmap]).allocate().unwrap().as_ptr().addr() + (1 << 26);
    let fixed = request(1, &[Md, Heap, Thp, Huge, Mmap]).domains(&[&Domain::Failing]).at(address);
    let mut memory = fixed.allocate().unwrap();
    assert_eq!((memory.as_ptr().addr(), memory.method()), (address, Mmap));
    memory[0] = 7;
    let message = fixed.allocate().unwrap_err().to_string();
    assert!(message.contains("already mapped") && message.contains("fixed address"), "{message}");
    assert_eq!(memory[0], 7);
    drop(memory);
    check(fixed.allocate().expect("dropping unmaps"), 1, page_size());
}

#[test]
fn transparent_huge_pages_are_aligned_and_skipped_when_off() {
    let _turn = turn();
    let read = |file| fs::read_to_string(format!("/sys/kernel/mm/transparent_hugepage/{file}"));
    let off = read("enabled").map_or(true, |mode| mode.contains("[never]"));
    if off || transparent_huge_pages_are_disabled().unwrap_or(true) {
        assert_eq!(request(8 << 20, &[Thp, Mmap]).allocate().unwrap().method(), Mmap);
        return skip("transparent huge pages are off");
    }
    let size: usize = read("hpage_pmd_size").unwrap().trim().parse().unwrap();
    check(request(1, &[Thp]).allocate().unwrap(), 1, size);
    check(Request::new("test", size + 1).allocate().unwrap(), size + 1, size);

    let address = request(size * 128, &[Thp]).allocate().unwrap().as_ptr().addr() + size * 32;
    for (address, method) in [(address, Thp), (address + page_size(), Mmap)] {
        let memory = request(size, &[Thp, Mmap]).at(address).allocate().unwrap();
        assert_eq!((memory.as_ptr().addr(), memory.method()), (address, method));
    }

    disable_transparent_huge_pages(true).unwrap();
    let memory = request(size, &[Thp, Mmap]).allocate();
    disable_transparent_huge_pages(false).unwrap();
    assert_eq!(memory.unwrap().method(), Mmap);
}

#[test]
fn reserved_huge_pages() {
    let _turn = turn();
    if meminfo("HugePages_Free:") <= meminfo("HugePages_Rsvd:") {
        assert!(std::env::var("REQUIRE_HUGE_PAGES").as_deref() != Ok("1"), "no huge page is free");
        return skip("no huge page is free (see vm.nr_hugepages)");
    }
    let memory = request(1, &[Huge]).allocate().unwrap();
    assert_eq!(memory.method(), Huge);
    check(memory, 1, meminfo("Hugepagesize:") * 1024);
}

#[test]
fn too_few_huge_pages_names_the_limit_or_falls_back() {
    let _turn = turn();
    let overcommit = fs::read_to_string("/proc/sys/vm/nr_overcommit_hugepages").unwrap_or_default();
    if overcommit.trim() != "0" || meminfo("HugePages_Free:") > 64 {
        return skip("this system's huge pages cannot be used up cheaply");
    }
    let len = (meminfo("HugePages_Free:") + 1) * meminfo("Hugepagesize:") * 1024;
    let message = request(len, &[Huge]).allocate().unwrap_err().to_string();
    assert!(message.contains("vm.nr_hugepages"), "{message}");
    assert_eq!(request(len, &[Huge, Mmap]).allocate().unwrap().method(), Mmap);
}
