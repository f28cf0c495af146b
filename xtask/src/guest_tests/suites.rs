//! What runs in the guest.

use Program::{Lib, Perftest, Soak, Test};

/// A target of the workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    Test(&'static str),
    /// The unit tests of a library.
    Lib(&'static str),
    Perftest,
    Soak,
}

impl Program {
    /// What makes `cargo test` build it.
    pub(super) fn selection(self) -> String {
        match self {
            Test(name) => format!("--test={name}"),
            Lib(_) => "--lib".to_owned(),
            Perftest => "--test=tools".to_owned(),
            Soak => "--test=soak".to_owned(),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Test(name) | Lib(name) => name,
            Perftest => "uct-perftest",
            Soak => "uct-soak",
        }
    }
}

/// Programs that cargo builds on the host, and how to run each in the guest.
pub(super) struct Suite {
    pub(super) name: &'static str,
    pub(super) programs: &'static [Program],
    /// The arguments of each run.
    pub(super) runs: &'static [&'static str],
    /// Tests that cannot run in the guest, and why.
    pub(super) left_out: &'static [(&'static str, &'static str)],
    /// Parts of the only reasons for which a test may skip itself.
    pub(super) may_skip: &'static [&'static str],
    /// It takes minutes, and runs only if it is named.
    pub(super) is_long: bool,
}

impl Suite {
    pub(super) fn is_tests(&self) -> bool {
        !matches!(self.programs, [Perftest | Soak])
    }

    pub(super) fn needs_xpmem(&self) -> bool {
        self.name.starts_with("xpmem")
    }
}

const PLAIN: Suite =
    Suite { name: "", programs: &[], runs: &[""], left_out: &[], may_skip: &[], is_long: false };

const OVER_TWO_GIB: (&str, &str) =
    ("one_put_and_one_get_move_over_two_gib", "it needs 6 GiB of memory, and the guest has 4 by default");

/// Emulation is slow, and the host has run the property tests in full.
pub(super) const ENVIRONMENT: [(&str, &str); 3] =
    [("CONFORMANCE_SLOWDOWN", "20"), ("PROPTEST_CASES", "8"), ("IN_GUEST", "1")];

pub(super) static SUITES: &[Suite] = &[
    Suite { name: "hugetlb", programs: &[Test("alloc"), Test("shm")], runs: &["huge_pages"], ..PLAIN },
    Suite {
        name: "uct-ib",
        programs: &[Lib("uct_ib"), Test("device"), Test("device_choice"), Test("device_suspend")],
        ..PLAIN
    },
    Suite {
        name: "conformance",
        programs: &[Test("conformance_rc")],
        left_out: &[OVER_TWO_GIB],
        may_skip: &["which rc lacks"],
        ..PLAIN
    },
    Suite { name: "tag", programs: &[Test("suite")], runs: &["rc::"], ..PLAIN },
    Suite { name: "services", programs: &[Test("services")], runs: &["rc::"], ..PLAIN },
    Suite {
        name: "perftest",
        programs: &[Perftest],
        runs: &[
            "--local -x rc --verify -t am_lat -n 200",
            "--local -x rc --verify -t am_bw -n 2000",
            "--local -x rc --verify -t fadd -n 200",
            "--local -x rc --verify -t tag_bw -n 4 -w 1 -s 100k",
            "--local -x rc --verify -t put_bw -n 3 --sweep 8..512K",
            "--local -x rc --verify -t get_bw -n 3 --sweep 8..512K",
            // A sweep would end early, and pass, at a size that the transport refuses.
            "--local -x rc --verify -t put_bw -n 1 -w 1 -s 16M",
            "--local -x rc --verify -t get_bw -n 1 -w 1 -s 16M",
        ],
        ..PLAIN
    },
    Suite { name: "soak", programs: &[Soak], runs: &["--transport rc --seed 1 --kills 12"], ..PLAIN },
    Suite { name: "rails", programs: &[Test("worker")], runs: &["rails::soft_roce"], ..PLAIN },
    Suite {
        name: "rails-conformance",
        programs: &[Test("conformance_rc_rails")],
        left_out: &[OVER_TWO_GIB],
        may_skip: &["which rc with tcp lacks"],
        is_long: true,
        ..PLAIN
    },
    Suite { name: "xpmem", programs: &[Lib("uct_mm")], runs: &["on_the_real_driver"], ..PLAIN },
    Suite {
        name: "xpmem-conformance",
        programs: &[Test("conformance_xpmem")],
        left_out: &[OVER_TWO_GIB],
        ..PLAIN
    },
    Suite { name: "xpmem-tag", programs: &[Test("suite")], runs: &["xpmem::"], ..PLAIN },
    Suite { name: "xpmem-limits", programs: &[Test("shm")], runs: &["::xpmem::"], ..PLAIN },
    Suite {
        name: "xpmem-perftest",
        programs: &[Perftest],
        runs: &[
            "--local -x xpmem --verify -t am_bw -n 2000",
            "--local -x xpmem --verify -t fadd -n 2000",
            "--local -x xpmem --verify -t put_bw -n 3 --sweep 8..512K",
            "--local -x xpmem --verify -t get_bw -n 3 --sweep 8..512K",
            "--local -x xpmem --verify -t put_bw -n 1 -w 1 -s 16M",
            "--local -x xpmem --verify -t get_bw -n 1 -w 1 -s 16M",
        ],
        ..PLAIN
    },
];
