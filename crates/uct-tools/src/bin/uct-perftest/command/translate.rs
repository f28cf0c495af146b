//! From the flags of one case to the work that both sides do.
//!
//! `ucx_perftest` drops the flags that a test does not use, and people rely on that when they multiply batch files.
//! So such a flag is no error here either, but it gets a remark.

use anyhow::{Result, bail, ensure};

use super::names::{Data, TestName, TransportName};
use super::{Receive, TestOptions};
use crate::spec::{Datatype, Family, Layout, MAX_IOV_PARTS, MAX_PARTS, Spec, Test, Wait};
use crate::work::needs_no_peer;

/// Every transport takes an active message of this size. A longer one of `ucp_am_*` goes as a tagged message.
const LONGEST_ACTIVE: usize = 8 << 10;

/// What the user should know about a case that runs all the same.
#[derive(Default)]
pub(super) struct Remarks(pub(super) Vec<String>);

impl Remarks {
    /// Returns `value` if the test `uses` it. If not, and it was given, it says why.
    fn keep<T: Default + PartialEq>(&mut self, flag: &str, value: T, uses: bool, why: &str) -> T {
        if uses || value == T::default() {
            return value;
        }
        self.ignore(flag, why);
        T::default()
    }

    fn ignore(&mut self, flag: &str, why: &str) {
        self.0.push(format!("{flag} is ignored: {why}"));
    }
}

impl TestOptions {
    pub(super) fn spec(&self, name: TestName, parts: Vec<usize>, remarks: &mut Remarks) -> Result<Spec> {
        self.foreign.check()?;
        self.foreign.without_effect().for_each(|(flag, why)| remarks.ignore(flag, why));
        let mut spec = self.plain_spec(name, parts, remarks);
        self.arrange_entries(name, &mut spec, remarks)?;
        if name.is_ucp_am() {
            spec.skips_payload = !self.copies_payload && !self.verify;
            add_header(&mut spec)?;
        }
        if name.is_ucp() && spec.test.family() != Family::Tag {
            choose_layout(&mut spec, remarks);
        }
        drop_unused(&mut spec, remarks);
        if self.foreign.is_multi() {
            self.make_thread_safe(&mut spec, remarks);
        }
        spec.check()?;
        if spec.test.family() == Family::Message
            && spec.layout.map_or(spec.parts.len() > MAX_IOV_PARTS, |layout| layout == Layout::Zcopy)
        {
            remarks.0.push("an active message is copied on every transport, in the zcopy layout too".into());
        }
        Ok(spec)
    }

    pub(super) fn transport_and_device(&self) -> (&'static str, Option<&str>) {
        self.transport.unwrap_or(TransportName::Own("auto")).with_device(self.device.as_deref())
    }

    /// The flags as they were typed, less those that the test of this `name` has no use for.
    fn plain_spec(&self, name: TestName, parts: Vec<usize>, remarks: &mut Remarks) -> Spec {
        let (test, family, is_ucp) = (name.work, name.work.family(), name.is_ucp());
        let (transport, device) = self.transport_and_device();
        if matches!(self.transport, Some(TransportName::AcceleratedRc)) {
            remarks.0.push("rc_mlx5 runs as rc, which reaches every card through libibverbs".into());
        }
        let (layout, datatypes) = match self.data {
            Some(Data::Layout(layout)) => (Some(layout), Default::default()),
            Some(Data::Datatypes(datatypes)) => (None, datatypes),
            None => Default::default(),
        };
        let moves_bytes = is_ucp && family != Family::Atomic;
        let has_tags = family == Family::Tag && !test.uses_byte_stream();
        let usual = if test.is_stream() { 32 } else { 1 };
        let outstanding = self.outstanding.filter(|&most| most > 0).map(|most| most as usize);
        let has_window = !(test.uses_byte_stream() || (family == Family::Tag && test.is_ping_pong()));
        let outstanding = outstanding.filter(|&most| has_window || most > 1);
        let has_target = test.one_sided_feature().is_some();
        remarks.keep("-o", self.one_sided, has_target, "it is for puts, gets and atomics");
        // `am_lat` and `am_bw` copy the payload in any case.
        remarks.keep("-y", self.copies_payload, family == Family::Message, "it is for active messages");
        let sleeps = remarks.keep(
            "-E sleep",
            self.wait == Some(Wait::Sleep),
            !test.watches_memory(),
            "this test waits for memory to change, which wakes no sleeper",
        );
        Spec {
            test,
            transport: transport.to_owned(),
            device: device.map(str::to_owned),
            layout: remarks.keep("-D", layout, !is_ucp, "the tag, stream and ucp tests take contig or iov"),
            datatypes: remarks.keep(
                "-D iov",
                datatypes,
                moves_bytes,
                "it is for tag, stream and ucp transfers",
            ),
            parts,
            stride: 0,
            header: self.header,
            window: self.window,
            batch: self.batch,
            outstanding: remarks
                .keep("-O", outstanding, has_window, "this test has one operation under way")
                .unwrap_or(usual),
            threads: self.threads.unwrap_or(1),
            wait: if sleeps { Wait::Sleep } else { Wait::Spin },
            wildcard: remarks.keep("-C", self.wildcard, has_tags, "it is for the tag tests"),
            unexpected: remarks.keep("-U", self.unexpected, has_tags, "it is for the tag tests"),
            registered: remarks.keep(
                "-z",
                self.registered,
                moves_bytes && !test.uses_byte_stream(),
                "it is for tag and ucp transfers; elsewhere only -D zcopy uses registered memory",
            ),
            receives_pieces: remarks.keep(
                "-r recv_data",
                self.receive == Some(Receive::RecvData),
                test.uses_byte_stream(),
                "it is for the stream tests",
            ),
            skips_payload: false,
            thread_safe: false,
            verify: self.verify,
            fresh: self.fresh,
            corrupt: self.corrupt,
            idle_peers: 0,
        }
    }

    fn make_thread_safe(&self, spec: &mut Spec, remarks: &mut Remarks) {
        let is_alone = self.loopback || needs_no_peer(spec.test, &spec.transport);
        let alone = is_alone.then_some("in one process, a blocking call would wait for itself");
        if let Some(why) = spec.obstacle_to_thread_safety().or(alone) {
            return remarks.ignore("-M multi", why);
        }
        if self.outstanding > Some(1) && !spec.test.uses_byte_stream() && spec.outstanding > 1 {
            remarks.ignore("-O", "with -M multi, each call waits for its operation");
        }
        (spec.thread_safe, spec.outstanding) = (true, 1);
    }

    /// Keeps the list of sizes for the calls that take one. To the others it is one size, the sum.
    fn arrange_entries(&self, name: TestName, spec: &mut Spec, remarks: &mut Remarks) -> Result<()> {
        let takes_list = match spec.test.family() {
            Family::Message | Family::Rma if !name.is_ucp() => {
                !matches!(spec.layout, Some(Layout::Short | Layout::Bcopy))
            }
            Family::Service | Family::Crowd => true,
            _ => spec.has_lists(),
        };
        let stride = self.stride.unwrap_or(0);
        let is_meant = stride > 0 || spec.has_lists() || spec.layout == Some(Layout::Shortiov);
        if let Some(doubt) = self.size.as_ref().and_then(|size| size.doubt.as_ref()).filter(|_| !is_meant) {
            bail!("{doubt}");
        }
        let stride = remarks.keep("-i", stride, takes_list, "only shortiov, zcopy and iov have entries");
        if !takes_list {
            spec.parts = vec![spec.size()];
        }
        let longest = spec.parts.iter().copied().max().unwrap_or(0);
        ensure!(stride == 0 || longest <= stride, "an entry of {longest} bytes is longer than -i {stride}");
        spec.stride = if spec.parts.len() > 1 { stride } else { 0 };
        Ok(())
    }
}

/// The header of `ucp_am_*` comes on top of the size, and lies in memory of its own.
fn add_header(spec: &mut Spec) -> Result<()> {
    let header = spec.header.unwrap_or(0);
    spec.header = Some(header);
    if header > 0 {
        ensure!(spec.parts.len() < MAX_PARTS, "with -H, -s takes fewer than {MAX_PARTS} entries");
        spec.parts.insert(0, header);
        spec.datatypes[0] = Datatype::Iov;
    }
    if spec.size() > LONGEST_ACTIVE {
        spec.test = if spec.test.is_stream() { Test::TagBw } else { Test::TagLat };
        (spec.header, spec.skips_payload) = (None, false);
    }
    Ok(())
}

/// Turns the datatype and `-z` into the call that takes such memory.
fn choose_layout(spec: &mut Spec, remarks: &mut Remarks) {
    let [is_list, sink_is_list] = std::mem::take(&mut spec.datatypes).map(|it| it == Datatype::Iov);
    if sink_is_list {
        remarks.ignore("the receiver's iov", "an active message or a remote region is in one piece");
    }
    if !is_list {
        (spec.parts, spec.stride) = (vec![spec.size()], 0);
    }
    spec.layout = match (std::mem::take(&mut spec.registered), is_list) {
        (false, false) => None,
        (false, true) if spec.test.family() == Family::Message && spec.parts.len() <= MAX_IOV_PARTS => {
            Some(Layout::Shortiov)
        }
        _ => Some(Layout::Zcopy),
    };
}

/// Drops the flags whose use is known only once the work is.
fn drop_unused(spec: &mut Spec, remarks: &mut Remarks) {
    let family = spec.test.family();
    // A crowd refuses them.
    if family != Family::Crowd {
        spec.header = remarks.keep("-H", spec.header, family == Family::Message, "it is for active messages");
        spec.window = remarks.keep("-W", spec.window, spec.test == Test::AmBw, "it is for am_bw; see -O");
    }
}
