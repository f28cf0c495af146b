//! The names of tests, transports and layouts, with those that only UCX has.

use std::ffi::OsStr;
use std::fmt;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::spec::{Datatype, Family, Layout, Test};

/// A test of UCX's protocol layer, the test that does its work here, and its help.
const UCP_TESTS: [(&str, Test, &str); 9] = [
    ("ucp_am_lat", Test::AmLat, "Latency of messages of any size"),
    ("ucp_am_bw", Test::AmBw, "Bandwidth and rate of messages of any size"),
    ("ucp_put_lat", Test::PutLat, "put_lat, with -D contig or iov"),
    ("ucp_put_bw", Test::PutBw, "put_bw, with -D contig or iov"),
    ("ucp_get", Test::Get, "get, with -D contig or iov"),
    ("ucp_add", Test::AddMr, "The same as add_mr"),
    ("ucp_fadd", Test::Fadd, "The same as fadd"),
    ("ucp_swap", Test::Swap, "The same as swap"),
    ("ucp_cswap", Test::Cswap, "The same as cswap"),
];

/// What `-t` names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TestName {
    pub(super) work: Test,
    ucp_name: Option<&'static str>,
}

impl TestName {
    fn all() -> impl Iterator<Item = (Self, PossibleValue)> {
        let own = Test::value_variants().iter().filter_map(|&it| Some((it.into(), it.to_possible_value()?)));
        own.chain(UCP_TESTS.map(|(name, work, help)| {
            (Self { work, ucp_name: Some(name) }, PossibleValue::new(name).help(help))
        }))
    }

    /// Whether UCX runs it in its protocol layer, which has other flags than its transport layer.
    pub(super) fn is_ucp(self) -> bool {
        self.ucp_name.is_some() || self.work.family() == Family::Tag
    }

    pub(super) fn is_ucp_am(self) -> bool {
        self.is_ucp() && self.work.family() == Family::Message
    }
}

impl From<Test> for TestName {
    fn from(work: Test) -> Self {
        Self { work, ucp_name: None }
    }
}

impl fmt::Display for TestName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ucp_name {
            Some(name) => f.pad(name),
            None => self.work.fmt(f),
        }
    }
}

/// Reads a [`TestName`] in any letter case, and with hyphens for underscores.
#[derive(Clone)]
pub(super) struct TestParser;

impl TypedValueParser for TestParser {
    type Value = TestName;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<TestName, clap::Error> {
        let name = text.to_string_lossy().trim().to_lowercase().replace('-', "_");
        if let Some((test, _)) = TestName::all().find(|(_, value)| value.get_name() == name) {
            return Ok(test);
        }
        // This parser's error suggests the nearest name.
        let listed = PossibleValuesParser::new(TestName::all().map(|(_, value)| value));
        let error = listed.parse_ref(command, arg, text).err();
        Err(error.unwrap_or_else(|| clap::Error::new(clap::error::ErrorKind::InvalidValue)))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(TestName::all().map(|(_, value)| value)))
    }
}

/// What `-x` names.
#[derive(Clone, Copy, Debug)]
pub(super) enum TransportName {
    Own(&'static str),
    /// `rc` through a vendor's own fast path, which only UCX has.
    AcceleratedRc,
    /// Any transport over shared memory. Old releases of UCX chose one with `-d`.
    SharedMemory,
}

pub(super) fn transport(text: &str) -> Result<TransportName> {
    let (name, known) = (text.trim().to_lowercase(), uct::transports());
    if let Some(name) = known.iter().find(|&&known| known == name) {
        return Ok(TransportName::Own(name));
    }
    let why = match (name.as_str(), name.split('_').next().unwrap_or_default()) {
        ("rc_verbs" | "rc_v" | "ib", _) => return Ok(TransportName::Own("rc")),
        ("rc_mlx5" | "rc_x", _) => return Ok(TransportName::AcceleratedRc),
        ("mm" | "sm" | "shm", _) => return Ok(TransportName::SharedMemory),
        ("knem", _) => "there is no transport over KNEM, and cma is the nearest; ",
        ("rc_gda", _) | (_, "cuda" | "gdr" | "rocm" | "ze" | "gaudi") => "only host memory is tested; ",
        (_, "ud" | "dc" | "srd" | "gga" | "ugni") => "RDMA runs only over reliable connections, as rc; ",
        _ => "",
    };
    bail!("{why}the transports are {}", known.join(", "))
}

impl TransportName {
    /// The transport and the device as they are called here.
    pub(super) fn with_device(self, device: Option<&str>) -> (&'static str, Option<&str>) {
        let transport = match (self, device) {
            (Self::Own(name), _) => name,
            (Self::AcceleratedRc, _) => "rc",
            (Self::SharedMemory, Some("sysv")) => "sysv",
            (Self::SharedMemory, Some("xpmem")) => "xpmem",
            (Self::SharedMemory, _) => "posix",
        };
        (transport, device.filter(|device| !is_only_device(transport, device)))
    }
}

/// UCX numbers the devices of `self`, and used to name a device in memory after its transport.
pub(crate) fn is_only_device(transport: &str, device: &str) -> bool {
    device == transport || (transport, device) == ("self", "memory0")
}

/// What `-D` names.
#[derive(Clone, Copy, Debug)]
pub(super) enum Data {
    Layout(Layout),
    /// The sender's and the receiver's.
    Datatypes([Datatype; 2]),
}

pub(super) fn data(text: &str) -> Result<Data> {
    let (sender, receiver) = text.split_once(',').unwrap_or((text, "contig"));
    let datatype = |name: &str| Datatype::from_str(name.trim(), true).ok();
    let datatypes = || Some(Data::Datatypes([datatype(sender)?, datatype(receiver)?]));
    let data = Layout::from_str(text.trim(), true).ok().map(Data::Layout).or_else(datatypes);
    data.context("write short, shortiov, bcopy or zcopy; or contig, iov or a pair such as iov,contig")
}
