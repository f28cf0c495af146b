//! What is measured.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};

use super::units;

/// The cases of the table.
const HEADLINE: &[&str] = &[
    "am_lat:auto:8",
    "am_lat:auto:512",
    "am_bw:auto:8",
    "am_bw:auto:8192",
    "put_bw:posix:8",
    "put_bw:posix:512",
    "put_bw:posix:1048576",
    "put_bw:posix:67108864",
    "am_bw:sysv:8",
    "put_bw:sysv:1048576",
    "put_bw:cma:1048576",
    "am_lat:tcp:8",
    "am_bw:tcp:8",
    "am_bw:tcp:8:--batch=64",
    "put_bw:tcp:1048576",
    "tag_lat:auto:8",
    "tag_lat:auto:64",
    "tag_lat:auto:4096",
    "tag_lat:auto:1048576",
    "tag_bw:auto:8",
    "tag_bw:auto:65536",
    "tag_bw:auto:1048576",
    "tag_bw:auto:16777216",
    "tag_lat:auto:65536:--fresh",
    "tag_lat:auto:1048576:--fresh",
    "tag_bw:auto:65536:--fresh",
    "tag_bw:auto:1048576:--fresh",
    "tag_bw:auto:16777216:--fresh",
    "tag_lat:tcp:8",
    "tag_lat:tcp:8:UCT_ENCRYPT=always",
    "tag_bw:tcp:1048576",
    "tag_bw:tcp:1048576:UCT_ENCRYPT=always",
    "mpool::64",
    "rcache_hit::1",
    "rcache_hit::10000",
];

const ALL_TESTS: &[&str] = &["am_lat", "am_bw", "put_bw", "tag_lat", "tag_bw"];

/// The transports that get a plot, and the tests in each.
pub(super) const SWEEPS: &[(&str, &[&str])] =
    &[("auto", ALL_TESTS), ("tcp", ALL_TESTS), ("sysv", &["put_bw"]), ("cma", &["put_bw"])];

/// UCX's active messages end at about 8 KiB.
const MESSAGE_SIZES: &[u64] = &[8, 32, 128, 512, 2 << 10, 8 << 10];
const BULK_SIZES: &[u64] = &[8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20];
const MPI_SIZES: &[u64] = &[8, 64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 16 << 20];

/// Written `TEST:TRANSPORT:SIZE[:FLAG]...`.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) test: String,
    /// Empty for a test within one process.
    pub(super) transport: String,
    pub(super) size: u64,
    /// For `uct-perftest` alone, but for `--fresh`. One of the form `UCT_NAME=VALUE` is a setting.
    pub(super) flags: Vec<String>,
}

impl Case {
    pub(super) fn headline() -> Vec<Self> {
        HEADLINE.iter().map(|text| text.parse().expect("the list is well formed")).collect()
    }

    /// Every point of every curve, curve by curve.
    pub(super) fn sweeps() -> Vec<Self> {
        let mut cases = Vec::new();
        for &(transport, tests) in SWEEPS {
            for &test in tests {
                let sizes = if test.starts_with("am_") { MESSAGE_SIZES } else { BULK_SIZES };
                let case =
                    |&size| Self { test: test.into(), transport: transport.into(), size, flags: vec![] };
                cases.extend(sizes.iter().map(case));
            }
        }
        cases
    }

    /// The same, for MPI.
    pub(super) fn of_mpi() -> Vec<Self> {
        let case =
            |test: &str, size| Self { test: test.into(), transport: "MPI".into(), size, flags: vec![] };
        ["tag_lat", "tag_bw"]
            .iter()
            .flat_map(|test| MPI_SIZES.iter().map(move |&size| case(test, size)))
            .collect()
    }

    /// The size, in the unit that the test gives it.
    pub(super) fn amount(&self) -> String {
        let plural = if self.size == 1 { "" } else { "s" };
        match self.test.as_str() {
            "mpool" => format!("{} object{plural}", self.size),
            "rcache_hit" => format!("{} region{plural}", self.size),
            _ => units::bytes(self.size),
        }
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let [test, transport, size, flags @ ..] = &text.split(':').collect::<Vec<_>>()[..] else {
            bail!("a case is TEST:TRANSPORT:SIZE[:FLAG], such as am_lat:posix:8 or mpool::64");
        };
        let size =
            size.parse().ok().filter(|&size| size > 0).context("SIZE must be a plain number above 0")?;
        let flags = flags.iter().map(ToString::to_string).collect();
        Ok(Self { test: test.to_string(), transport: transport.to_string(), size, flags })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.test, self.transport, self.size)?;
        self.flags.iter().try_for_each(|flag| write!(f, ":{flag}"))
    }
}

#[test]
fn a_case_prints_as_it_was_written_and_a_bad_one_is_refused() {
    assert_eq!(Case::headline().iter().map(Case::to_string).collect::<Vec<_>>(), HEADLINE);
    for text in ["", "am_lat:posix", "am_lat:posix:0", "am_lat:posix:8k"] {
        assert!(text.parse::<Case>().is_err(), "{text}");
    }
}
