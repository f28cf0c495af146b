//! What runs in the guest.

/// Programs that cargo builds on the host, and how to run each in the guest.
pub(super) struct Suite {
    pub(super) name: &'static str,
    /// Cargo's arguments.
    pub(super) build: &'static str,
    /// The arguments of each run.
    pub(super) runs: &'static [&'static str],
    /// Tests that cannot run in the guest, and why.
    pub(super) left_out: &'static [(&'static str, &'static str)],
    /// Parts of the only reasons for which a test may skip itself.
    pub(super) may_skip: &'static [&'static str],
}

impl Suite {
    pub(super) fn is_tests(&self) -> bool {
        self.build.starts_with("test ")
    }

    pub(super) fn needs_xpmem(&self) -> bool {
        self.name.starts_with("xpmem")
    }
}

const PLAIN: Suite = Suite { name: "", build: "", runs: &[""], left_out: &[], may_skip: &[] };

const OVER_TWO_GIB: (&str, &str) =
    ("one_put_and_one_get_move_over_two_gib", "it needs 6 GiB of memory, and the guest has 4 by default");

/// Emulation is slow, and the host has run the property tests in full.
pub(super) const ENVIRONMENT: [(&str, &str); 2] = [("CONFORMANCE_SLOWDOWN", "20"), ("PROPTEST_CASES", "8")];

pub(super) static SUITES: &[Suite] = &[
    Suite {
        name: "hugetlb",
        build: "test --no-run -p ucs --test alloc -p uct --test shm",
        runs: &["huge_pages"],
        ..PLAIN
    },
    Suite { name: "uct-ib", build: "test --no-run -p uct-ib --tests", ..PLAIN },
    Suite {
        name: "conformance",
        build: "test --no-run -p uct --test conformance_rc",
        left_out: &[OVER_TWO_GIB],
        may_skip: &["which rc lacks"],
        ..PLAIN
    },
    Suite { name: "tag", build: "test --no-run -p uct-tag --test suite", runs: &["rc::"], ..PLAIN },
    Suite {
        name: "perftest",
        build: "build -p uct-tools --bin uct-perftest",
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
    Suite { name: "xpmem", build: "test --no-run -p uct-mm --lib", runs: &["on_the_real_driver"], ..PLAIN },
    Suite {
        name: "xpmem-conformance",
        build: "test --no-run -p uct --test conformance_xpmem",
        left_out: &[OVER_TWO_GIB],
        ..PLAIN
    },
    Suite { name: "xpmem-tag", build: "test --no-run -p uct-tag --test suite", runs: &["xpmem::"], ..PLAIN },
    Suite { name: "xpmem-limits", build: "test --no-run -p uct --test shm", runs: &["::xpmem::"], ..PLAIN },
    Suite {
        name: "xpmem-perftest",
        build: "build -p uct-tools --bin uct-perftest",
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
