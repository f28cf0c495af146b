//! From an open iface to a test that is ready to run.

use anyhow::{Context, Result, ensure};
use uct::ucs::alloc::{Allocation, Method, Request};
use uct::{AnyIface, Region, Rights, Rkey, Tx};

use super::Role;
use super::bench::{Bench, Regions};
use super::entries::Entries;
use super::inbox::Inbox;
use super::link::{Idle, Link};
use super::mode::General;
use super::pattern::Pattern;
use crate::partner::{Meeting, Partner, meet};
use crate::spec::{Family, Layout, MAX_IOV_PARTS, Spec, Test, Wait};

/// Through a queue, a longer put or get is better off without a copy of its own.
const LONGEST_SHORT: usize = 8 << 10;

/// A side's source and sink. One that it does not use is empty.
pub(super) struct Memory {
    source: (Allocation, usize),
    sink: (Allocation, usize),
}

impl Memory {
    pub(super) fn new(spec: &Spec, role: Role) -> Result<Self> {
        let (source, sink) = match spec.test {
            _ if spec.thread_safe => (false, false),
            Test::AmLat | Test::PutLat => (true, true),
            Test::AmBw | Test::PutBw => (role.leads, role.follows),
            Test::Get | Test::GetBw => (role.follows, role.leads),
            _ => (false, false),
        };
        let buffer = |used| {
            let len = if used { spec.size() } else { 0 };
            private(len).map(|allocation| (allocation, len))
        };
        Ok(Self { source: buffer(source)?, sink: buffer(sink)? })
    }
}

/// Ordinary memory of the process: page-aligned, touched and in no shared segment.
pub(super) fn private(len: usize) -> Result<Allocation> {
    let mut memory = Request::new("perftest", len.max(1)).methods(&[Method::Heap]).allocate()?;
    memory.fill(1);
    Ok(memory)
}

/// Connects to `partner`, or without one to `iface` itself. A side that `is_crowded` has more threads than CPUs.
pub(super) fn connect<'a>(
    mut iface: AnyIface,
    spec: &'a Spec,
    role: Role,
    memory: &'a mut Memory,
    partner: Option<Partner<'a>>,
    is_crowded: bool,
) -> Result<Bench<'a>> {
    let family = spec.test.family();
    let is_target = family != Family::Message && (role.follows || spec.test.is_ping_pong());
    let own = is_target.then(|| target_region(&iface, spec.size())).transpose()?;
    let Meeting { ep, key, shares_cpu, .. } = meet(&mut iface, partner, own.as_ref().map(Region::key))?;

    let idle = match spec.wait {
        Wait::Spin if !shares_cpu && !is_crowded => Idle::Spin,
        _ if spec.test.watches_memory() => Idle::Yield,
        _ => Idle::Sleep,
    };
    let header = if family == Family::Message { spec.header.unwrap_or(8).min(spec.size()) } else { 0 };
    let stamp = match family {
        // The body of a zcopy message is shared with those still in flight.
        Family::Message if layout(spec, None) == Layout::Zcopy => header.min(8),
        Family::Message => spec.size().min(8),
        _ => 0,
    };
    let Memory { source: (source, source_len), sink: (sink, sink_len) } = memory;
    let inbox = Inbox::new(&mut sink[..*sink_len], Pattern::new(spec, stamp), spec.verify);
    let mut link = Link::new(iface, ep, inbox, partner.map(|partner| partner.control), idle);

    let mut remote = None;
    if family != Family::Message && (role.leads || spec.test.is_ping_pong()) {
        let key = key.context("the peer offered no region")?;
        let rkey = link.retry::<General, _>(|link| link.iface.import(ep, &key))?;
        ensure!(rkey.region_len() >= spec.size() as u64, "the peer's region is too small");
        remote = Some(rkey);
    }
    let layout = layout(spec, remote);
    let (entries, mut local) = (Entries::new(spec), None);
    if layout == Layout::Zcopy && (role.leads || spec.test.is_ping_pong()) {
        let region = Region::new(private(spec.extent())?, Rights::None);
        link.iface.domain().register(&region)?;
        link.inbox.spare =
            (0..spec.outstanding).map(|_| entries.spans(&region, 0, header)).collect::<Result<_>>()?;
        local = Some(region);
    }
    let spread =
        (layout == Layout::Shortiov && spec.stride > 0).then(|| private(spec.extent())).transpose()?;
    let mut bench = Bench::new(
        link,
        spec,
        role,
        layout,
        header,
        &mut source[..*source_len],
        Regions { own, remote, local, spread, entries },
    );
    bench.meet()?;
    Ok(bench)
}

/// The region that the peer accesses, zeroed and touched.
pub(super) fn target_region(iface: &AnyIface, len: usize) -> Result<Region> {
    const ZEROS: &[u8] = &[0; 4096];
    let region = iface.domain().region(len.max(1), Rights::ReadWrite)?;
    for offset in (0..len).step_by(ZEROS.len()) {
        region.write(offset, &ZEROS[..ZEROS.len().min(len - offset)])?;
    }
    Ok(region)
}

/// The layout that was asked for, or one that fits.
fn layout(spec: &Spec, remote: Option<Rkey>) -> Layout {
    spec.layout.unwrap_or(match (spec.test.family(), spec.parts.len()) {
        (Family::Rma, 1) if spec.size() > LONGEST_SHORT && !remote.is_some_and(Rkey::is_direct) => {
            Layout::Zcopy
        }
        (_, 1) => Layout::Short,
        (Family::Message, ..=MAX_IOV_PARTS) => Layout::Shortiov,
        _ => Layout::Zcopy,
    })
}
