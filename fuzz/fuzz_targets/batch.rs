//! Any batch file of `uct-perftest` is refused, or gives tests that are skipped or within the limits. None is run.
#![no_main]

extern crate self as uct_tools;

#[path = "../../crates/uct-tools/src/bin/uct-perftest/command/mod.rs"]
#[allow(dead_code, unused_imports)]
mod command;
#[path = "../../crates/uct-tools/src/bin/uct-perftest/spec/mod.rs"]
#[allow(dead_code)]
mod spec;
#[path = "../../crates/uct-tools/src/lib.rs"]
#[allow(dead_code, unused_imports)]
mod tools;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use clap::{CommandFactory, Parser, ValueEnum};
use command::Options;
use rustix::fs::{MemfdFlags, memfd_create};
use tools::usage_problem;

/// Stands for the part of the program that runs tests.
#[allow(dead_code)]
mod work {
    #[derive(Debug)]
    pub struct Schedule {
        pub iterations: Option<u64>,
        pub warm_up: Option<u64>,
        pub time: std::time::Duration,
        pub rank: Option<f64>,
    }

    pub fn needs_no_peer(_: crate::spec::Test, _: &str) -> bool {
        false
    }
}

static FILE: LazyLock<File> = LazyLock::new(|| memfd_create("batch", MemfdFlags::CLOEXEC).unwrap().into());
static OPTIONS: LazyLock<Options> = LazyLock::new(|| {
    Options::parse_from(["uct-perftest", "--local", "-b", &format!("/proc/self/fd/{}", FILE.as_raw_fd())])
});

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    FILE.set_len(0).and_then(|()| FILE.write_all_at(input, 0)).unwrap();
    match command::jobs(&OPTIONS) {
        Err(error) => assert!(!format!("{error:#}").is_empty()),
        Ok(jobs) => {
            for job in jobs {
                assert!(!job.title().is_empty());
                for case in job.steps().into_iter().filter_map(|step| job.case(step).ok()) {
                    assert!(case.spec.memory() >= case.size);
                }
            }
        }
    }
});

/// A line for each test and for each option that the program has.
fn seeds() -> Vec<Vec<u8>> {
    let tests = spec::Test::value_variants().iter().map(|test| format!("a -t {test} -s 8 # note\r\n"));
    let command = Options::command();
    let flags = command.get_arguments().filter(|arg| arg.get_help_heading() == Some("Test options"));
    let flags = flags.flat_map(|arg| {
        let flag = arg.get_short().map_or_else(|| format!("-{}", arg.get_long().unwrap()), String::from);
        ["", "1.5k", "8..64", "16,1k:4", "2:1"].map(|value| format!("a -t am_bw -{flag} {value}"))
    });
    let utf16 = "\u{feff}a -t get".encode_utf16().flat_map(u16::to_le_bytes).collect();
    tests.chain(flags).map(String::into_bytes).chain([utf16]).collect()
}
