//! The command line, which is that of `ucx_perftest` with additions.

mod batch;
mod foreign;
mod names;
mod plan;
mod translate;
mod values;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Parser, ValueEnum};
use uct::ucs::settings::Size;

use foreign::Foreign;
pub(crate) use names::is_only_device;
use names::{Data, TestName, TransportName};
pub(crate) use plan::{Case, Job, jobs};
use values::{Cpus, List, Parts};

use crate::spec::{Corruption, Wait};

/// Measures the latency, message rate and bandwidth of a transport.
///
/// Without HOST it is a server, which learns the test from its client. With --local it starts its own peer.
/// Under `mpirun -n 2`, the ranks are client and server.
#[derive(Debug, Parser)]
#[command(name = "uct-perftest", version, disable_version_flag = true, args_override_self = true)]
pub(crate) struct Options {
    /// The server to run against
    #[arg(conflicts_with_all = ["local", "loopback", "bind", "max_memory"])]
    pub(crate) host: Option<String>,
    /// Start the peer on this machine; without -t, print an overview
    #[arg(long, conflicts_with = "bind")]
    pub(crate) local: bool,
    /// With --local, the ranks of alltoall (up to 1024) or alltoone (up to 16384) [default: 2]
    #[arg(long, value_name = "N", value_parser = values::ranks, allow_negative_numbers = true)]
    pub(crate) ranks: Option<usize>,
    /// With --local, connect this many sleeping peers to each side before a test, up to 16384
    #[arg(long, value_name = "N", value_parser = values::ranks, default_value_t = 0, allow_negative_numbers = true)]
    pub(crate) idle_peers: usize,
    /// 0 ignores mpirun and srun; 1 insists on a job of two ranks [default: use a launcher's job]
    #[arg(short = 'P', value_name = "0|1", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(crate) mpi: Option<bool>,
    /// The server's TCP port; 0 lets a server pick one
    #[arg(short, default_value_t = 13337)]
    pub(crate) port: u16,
    /// The address that the server listens on [default: all]
    #[arg(long, value_name = "ADDRESS", conflicts_with = "loopback")]
    pub(crate) bind: Option<String>,
    /// Use IPv6
    #[arg(short = '6')]
    pub(crate) ipv6: bool,
    /// The most memory that a client can make the server allocate
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    pub(crate) max_memory: Size,
    /// CPUs to run on, such as 0,2; with --local or a launcher, the sides take them in turn [default with --local: the first two]
    #[arg(short, value_parser = values::cpus)]
    pub(crate) cpus: Option<Cpus>,
    /// Run each line of FILE: a name, then test options. Several files multiply
    #[arg(short, value_name = "FILE")]
    pub(crate) batch_files: Vec<PathBuf>,
    /// Print the version
    #[arg(long, action = ArgAction::Version)]
    version: (),
    /// Serve the parent process over standard input
    #[arg(long, hide = true)]
    pub(crate) peer: bool,
    /// Run ranks for the parent process, which speaks on standard input
    #[arg(long, hide = true)]
    pub(crate) crowd: bool,

    #[command(flatten, next_help_heading = "Test options")]
    pub(crate) test: TestOptions,
    #[command(flatten, next_help_heading = "Output")]
    pub(crate) output: OutputOptions,
}

/// What a line of a batch file can set, too.
#[derive(Clone, Debug, Args)]
pub(crate) struct TestOptions {
    /// The test to run
    #[arg(short, value_parser = names::TestParser, ignore_case = true)]
    test: Option<TestName>,
    /// The transport; uct-info lists them [default: auto]
    #[arg(short = 'x', value_parser = names::transport)]
    transport: Option<TransportName>,
    /// The device [default: the transport's best]
    #[arg(short)]
    pub(crate) device: Option<String>,
    /// The call: short, shortiov, bcopy or zcopy (which copies an active message all the same). In the tag, stream and
    /// ucp tests, contig or iov, or one for each of sender and receiver, as in iov,contig [default: one that fits]
    #[arg(short = 'D', value_name = "LAYOUT", value_parser = names::data)]
    data: Option<Data>,
    /// Bytes per operation, such as 64k, or scatter-gather entries, such as 16,48 or 1k:4 [default: 8]
    #[arg(short, value_parser = values::parts, allow_negative_numbers = true)]
    size: Option<Parts>,
    /// The distance from the start of one scatter-gather entry to that of the next [default: back to back]
    #[arg(short = 'i', value_name = "SIZE", value_parser = values::size, allow_negative_numbers = true)]
    stride: Option<usize>,
    /// Run each size in a range such as 8..64M, doubling
    #[arg(long, value_name = "FROM..TO", value_parser = values::sweep, conflicts_with = "size")]
    sweep: Option<List>,
    /// Iterations [default: as many as take about a second]
    #[arg(short = 'n', value_parser = values::positive, allow_negative_numbers = true)]
    iterations: Option<u64>,
    /// Warm-up iterations [default: a tenth of -n]
    #[arg(short, value_name = "ITERATIONS", value_parser = values::count, allow_negative_numbers = true)]
    warm_up: Option<u64>,
    /// The most operations that await completion [default: 32 in bandwidth tests, else 1]
    #[arg(short = 'O', value_name = "COUNT", value_parser = values::count)]
    outstanding: Option<u64>,
    /// The most unacknowledged messages in am_bw [default: what the transport takes]
    #[arg(short = 'W', value_name = "COUNT", value_parser = values::positive)]
    window: Option<u64>,
    /// Gather this many messages of am_bw and send them together
    #[arg(long, value_name = "COUNT", value_parser = values::positive)]
    batch: Option<u64>,
    /// The header of a zcopy or shortiov message, included in its size [default: 8]; in ucp_am_*, added to it [default: 0]
    #[arg(short = 'H', value_name = "SIZE", value_parser = values::size, allow_negative_numbers = true)]
    header: Option<usize>,
    /// Also find this percentile, in a separate pass that times each operation
    #[arg(short = 'R', value_parser = values::rank, allow_negative_numbers = true)]
    rank: Option<f64>,
    /// Threads on each side, up to 128, each with an iface of its own [default: 1]
    #[arg(short = 'T', value_name = "COUNT", value_parser = values::threads)]
    threads: Option<usize>,
    /// Receive tagged messages with a wildcard tag
    #[arg(short = 'C')]
    wildcard: bool,
    /// Probe until a tagged message has come, and only then receive it
    #[arg(short = 'U')]
    unexpected: bool,
    /// How the stream tests read [default: recv]
    #[arg(short = 'r', value_name = "MODE", ignore_case = true)]
    receive: Option<Receive>,
    /// In ucp_am_*, copy each payload out of the handler
    #[arg(short = 'y')]
    copies_payload: bool,
    /// In the tag and ucp tests, use memory that is registered beforehand
    #[arg(short = 'z')]
    registered: bool,
    /// Leave the target of a put, get or atomic idle, and say so if the transport needs its progress
    #[arg(short = 'o')]
    one_sided: bool,
    /// End each row of the table with the transport, device and layout
    #[arg(short = 'X')]
    shows_carrier: bool,
    /// Print no notes on skipped tests or on flags without effect
    #[arg(short)]
    quiet: bool,
    /// Loopback: one process talks to itself
    #[arg(short)]
    loopback: bool,
    /// What a side does while it has nothing to do [default: spin]
    #[arg(long, short_alias = 'E', ignore_case = true)]
    wait: Option<Wait>,
    /// Check every byte against a pattern that changes with each operation
    #[arg(long, short_alias = 'V')]
    verify: bool,
    /// In a tag test, fill the source before each send and read each cache line after each receive
    #[arg(long)]
    fresh: bool,
    /// Spoil one byte on purpose, to see --verify fail; both count from 0
    #[arg(long, value_name = "OPERATION:BYTE", value_parser = values::corruption)]
    corrupt: Option<Corruption>,
    #[command(flatten)]
    foreign: Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Receive {
    /// All bytes of one write
    Recv,
    /// Whatever has come
    RecvData,
}

#[derive(Debug, Args)]
pub(crate) struct OutputOptions {
    /// Print only the final numbers
    #[arg(short)]
    pub(crate) final_only: bool,
    /// Print CSV
    #[arg(short = 'v', conflicts_with = "json")]
    pub(crate) csv: bool,
    /// Separate thousands in tables
    #[arg(short = 'N')]
    pub(crate) thousands: bool,
    /// Print one JSON object per result
    #[arg(long)]
    pub(crate) json: bool,
    /// Also draw the results
    #[arg(long, value_name = "FILE.svg")]
    pub(crate) plot: Option<PathBuf>,
}

impl Options {
    pub(crate) fn from_args() -> Result<Self> {
        let options = Self::try_parse_from(std::env::args_os().map(foreign::respell))?;
        options.test.foreign.check_setup()?;
        let starts_processes = options.ranks.is_some() || options.idle_peers > 0;
        ensure!(options.local || !starts_processes, "--ranks and --idle-peers need --local");
        Ok(options)
    }

    /// Those of `-c`, or none.
    pub(crate) fn chosen_cpus(&self) -> Vec<usize> {
        self.cpus.as_ref().map_or_else(Vec::new, |cpus| cpus.0.clone())
    }

    pub(crate) fn is_server(&self) -> bool {
        self.host.is_none() && !self.local && (self.bind.is_some() || !self.test.runs_alone())
    }

    /// Whether it names no test, and so asks for a few common ones.
    pub(crate) fn is_overview(&self) -> bool {
        self.test.test.is_none() && self.batch_files.is_empty()
    }
}
