//! The contract that every transport keeps.

use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use ucs::settings::Entry;

use crate::transport::{Core, Engine, Setup};
use crate::{
    Atomic, Attributes, Domain, Ep, Error, Event, Local, Packer, Payload, PeerId, Posted, Refused, Result,
    Rkey, Sender, Settings, SetupError, Status, Token,
};

/// All that may be done to an iface at any time, inside a handler too. No call blocks or runs a handler.
///
/// Only messages are ordered among themselves; [`fence`](Self::fence) orders the rest. An accepted
/// operation that takes a [`Token`] either says that it is done or completes exactly once.
///
/// # Errors
/// A call that gives an error has sent nothing. These are common to all calls on an endpoint:
///
/// - [`Error::WouldBlock`] while it is connecting, full or behind a fence; [`Event::Writable`] follows.
/// - [`Error::Closed`], or the reason for its failure, while it is ending; then [`Error::StaleEp`].
/// - [`Error::Forked`] in the child of a fork.
///
/// Calls on an [`Rkey`] add [`Error::OutOfBounds`], [`Error::Denied`], [`Error::RegionGone`] and
/// [`Error::StaleRkey`]. If a put or atomic without a completion fails at the target, the next flush does.
#[expect(clippy::missing_errors_doc, reason = "the common errors stand once, above")]
pub trait Tx {
    #[doc(hidden)] // For `iface!`, and no part of the API.
    type Lane: crate::transport::InlineLane;

    #[doc(hidden)] // The same.
    fn core(&self) -> &Core;

    #[doc(hidden)] // The same.
    fn sender(&mut self) -> Sender<'_>;

    /// The capabilities and limits of this iface.
    #[doc(alias = "uct_iface_query")]
    #[inline]
    fn attributes(&self) -> &Attributes {
        &self.core().attributes
    }

    /// Those of the transport that carries `ep`, for an iface that has several.
    fn attributes_of(&self, ep: Ep) -> &Attributes {
        self.core().attributes_of(ep)
    }

    /// The iface at the other end of `ep`, unless that endpoint has ended.
    fn peer_id(&self, ep: Ep) -> Option<PeerId> {
        self.core().switchboard.peer_id(ep)
    }

    /// The memory domain, whose memory this iface moves fastest.
    fn domain(&self) -> &Arc<dyn Domain> {
        &self.core().domain
    }

    /// Sends `payload` as one message. Above [`Attributes::max_message`] it gives [`Error::TooLarge`].
    #[inline(always)]
    #[doc(alias = "uct_ep_am_short")]
    fn am_short(&mut self, ep: Ep, id: u8, payload: &[u8]) -> Result<()> {
        self.sender().core.send_slice::<Self::Lane>(ep, id, payload)
    }

    /// Sends `parts`, one after the other, as one message.
    #[inline]
    #[doc(alias = "uct_ep_am_short_iov")]
    fn am_iov(&mut self, ep: Ep, id: u8, parts: &[&[u8]]) -> Result<()> {
        let len = parts.iter().fold(0_usize, |len, part| len.saturating_add(part.len()));
        self.am_bcopy(ep, id, len, |packer| parts.iter().for_each(|part| packer.push(part)))
    }

    /// Sends what `pack` writes, at most `max_len` bytes, as one message. `pack` runs only if there is room.
    #[doc(alias = "uct_ep_am_bcopy")]
    #[inline]
    fn am_bcopy(&mut self, ep: Ep, id: u8, max_len: usize, pack: impl FnOnce(&mut Packer<'_>)) -> Result<()> {
        self.sender().core.send(ep, id.into(), &[], max_len, pack)
    }

    /// Sends `header` and then `body` as one message.
    ///
    /// Despite its name, which is UCT's, it copies both on every transport, as [`am_bcopy`](Self::am_bcopy) does, and
    /// has the same limit on the length. A long tagged message or [`put_zcopy`](Self::put_zcopy) can avoid that copy.
    #[doc(alias = "uct_ep_am_zcopy")]
    #[inline]
    fn am_zcopy(
        &mut self,
        ep: Ep,
        id: u8,
        header: &[u8],
        body: Local,
        token: Token,
    ) -> Result<Posted, Refused> {
        let _ = token;
        self.sender().core.send_gathered(ep, id, header, body)
    }

    /// Opens the peer's region whose [`key`](crate::Region::key) this is, until [`release`](Self::release)
    /// or the endpoint's end. Importing one key twice gives the same `Rkey`, to be released twice.
    ///
    /// It gives [`Error::WouldBlock`] while it asks the owner, who answers in `progress`: call it again
    /// after [`Event::Writable`]. Bytes that are no key of this peer give [`Error::BadKey`].
    #[doc(alias = "uct_rkey_unpack")]
    fn import(&mut self, ep: Ep, key: &[u8]) -> Result<Rkey> {
        self.sender().core.import(ep, key)
    }

    /// Undoes one [`import`](Self::import). Operations that were accepted still finish.
    ///
    /// A mapped region stays in a [cache](crate::settings::IMPORT_CACHE), from which the next import takes it at
    /// once, unless its owner has only borrowed the memory. It leaves in `progress` when the owner drops it.
    #[doc(alias = "uct_rkey_release")]
    fn release(&mut self, rkey: Rkey) -> Result<()> {
        self.sender().core.release(rkey)
    }

    /// The region's own bytes in this process, if the key [is direct](Rkey::is_direct).
    ///
    /// They stay mapped, even if the owner drops the region, until the key's last [`release`](Self::release),
    /// the `progress` that reports the endpoint's end, or the iface's drop. Peers can write them at any moment,
    /// so make no reference to them. Write only with [`Rights::ReadWrite`](crate::Rights::ReadWrite), and do
    /// not touch them in the child of a fork.
    #[doc(alias = "uct_rkey_ptr")]
    fn direct_pointer(&mut self, rkey: Rkey) -> Result<Option<NonNull<[u8]>>> {
        self.sender().core.direct_pointer(rkey)
    }

    /// Writes `bytes` at `offset`. Unless the key [is direct](Rkey::is_direct), more than
    /// [`Attributes::max_message`] gives [`Error::TooLarge`], as it does in the other short and bcopy calls.
    #[inline(always)]
    #[doc(alias = "uct_ep_put_short")]
    fn put_short(&mut self, rkey: Rkey, offset: u64, bytes: &[u8]) -> Result<()> {
        self.sender().core.put_slice(rkey, offset, bytes)
    }

    /// Writes what `pack` writes, at most `max_len` bytes, at `offset`. On a direct key, what `pack` wrote
    /// before it overflowed or panicked stays written.
    #[doc(alias = "uct_ep_put_bcopy")]
    #[inline(always)]
    fn put_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        max_len: usize,
        pack: impl FnOnce(&mut Packer<'_>),
    ) -> Result<()> {
        self.sender().core.put_packed(rkey, offset, max_len, pack)
    }

    /// Writes `source` at `offset`. When it has finished, the bytes have reached the region.
    #[doc(alias = "uct_ep_put_zcopy")]
    #[inline]
    fn put_zcopy(&mut self, rkey: Rkey, offset: u64, source: Local, token: Token) -> Result<Posted, Refused> {
        self.sender().core.put_local(rkey, offset, source, token)
    }

    /// Reads `sink.len()` bytes at `offset`: into `sink` if it is done at once, or else into the
    /// [`payload`](crate::Completion::payload) of its completion.
    #[inline]
    #[doc(alias = "uct_ep_get_short")]
    fn get_short(&mut self, rkey: Rkey, offset: u64, sink: &mut [u8], token: Token) -> Result<Status> {
        self.get_bcopy(rkey, offset, sink.len(), token, |payload| _ = payload.copy_to(sink))
    }

    /// Reads `len` bytes at `offset`, and hands them to `unpack` if it is done at once, or else to the
    /// handler in its completion.
    #[doc(alias = "uct_ep_get_bcopy")]
    #[inline(always)]
    fn get_bcopy(
        &mut self,
        rkey: Rkey,
        offset: u64,
        len: usize,
        token: Token,
        unpack: impl FnOnce(Payload<'_>),
    ) -> Result<Status> {
        self.sender().get_unpacked(rkey, offset, len, token, unpack)
    }

    /// Fills `sink` from the bytes at `offset`.
    #[doc(alias = "uct_ep_get_zcopy")]
    #[inline]
    fn get_zcopy(&mut self, rkey: Rkey, offset: u64, sink: Local, token: Token) -> Result<Posted, Refused> {
        self.sender().core.get_local(rkey, offset, sink, token)
    }

    /// Applies `op` to the word at `offset`. A word that is not aligned gives [`Error::Misaligned`].
    #[doc(alias = "uct_ep_atomic32_post", alias = "uct_ep_atomic64_post")]
    #[inline(always)]
    fn atomic(&mut self, rkey: Rkey, offset: u64, op: impl Into<Atomic>) -> Result<()> {
        self.sender().core.apply_atomic(rkey, offset, op.into(), None).map(drop)
    }

    /// As [`atomic`](Self::atomic), and fetches the old value: here if it is done at once, or else in the
    /// [`value`](crate::Completion::value) of its completion.
    #[doc(alias = "uct_ep_atomic32_fetch", alias = "uct_ep_atomic64_fetch")]
    #[inline(always)]
    fn atomic_fetch(
        &mut self,
        rkey: Rkey,
        offset: u64,
        op: impl Into<Atomic>,
        token: Token,
    ) -> Result<Option<u64>> {
        self.sender().core.apply_atomic(rkey, offset, op.into(), Some(token))
    }

    /// Finishes when all that was accepted on `ep` has: its data is at the target, and survives this process.
    #[doc(alias = "uct_ep_flush")]
    fn flush(&mut self, ep: Ep, token: Token) -> Result<Status> {
        self.sender().core.flush(ep, token)
    }

    /// Flushes every endpoint, and reports the first error.
    #[doc(alias = "uct_iface_flush")]
    fn flush_all(&mut self, token: Token) -> Result<Status> {
        self.sender().core.flush_all(token)
    }

    /// Makes all that was accepted on `ep` reach the target before anything that follows.
    #[doc(alias = "uct_ep_fence")]
    fn fence(&mut self, ep: Ep) -> Result<()> {
        self.sender().core.fence(ep)
    }

    /// Fences every endpoint.
    #[doc(alias = "uct_iface_fence")]
    fn fence_all(&mut self) -> Result<()> {
        self.sender().core.fence_all()
    }

    /// Delivers no more messages from `ep` until [`resume`](Self::resume). Whatever the peer sent after the
    /// first such message waits behind it, the report of its death included.
    fn pause(&mut self, ep: Ep) -> Result<()> {
        self.sender().core.set_paused(ep, true)
    }

    /// Undoes [`pause`](Self::pause).
    fn resume(&mut self, ep: Ep) -> Result<()> {
        self.sender().core.set_paused(ep, false)
    }

    /// Closes `ep` gracefully, and resumes it. Neither side can start more; what both had accepted arrives
    /// and completes, and then each gets [`Event::Closed`].
    #[doc(alias = "uct_ep_destroy")]
    fn close(&mut self, ep: Ep) -> Result<()> {
        self.sender().core.close(ep)
    }

    /// Gives up on `ep` without waiting for its peer, which may miss the last messages and gets [`Event::Failed`].
    /// Here the next `progress` fails what is pending, and then the endpoint, with [`Error::Aborted`].
    #[doc(alias = "UCP_EP_CLOSE_FLAG_FORCE")]
    fn abort(&mut self, ep: Ep) -> Result<()> {
        self.sender().core.abort(ep, Error::Aborted)
    }
}

/// Lets generic code call a [`Sender`] `I::Sender`.
pub trait HasSender {
    /// What a handler gets.
    type Sender<'a>: Tx;
}

impl<T: Tx> HasSender for T {
    type Sender<'a> = Sender<'a>;
}

/// One thread's access to its peers, over one transport or several.
///
/// Dropping it closes its endpoints. Their peers get all its messages and then [`Event::Closed`], or
/// [`Event::Failed`] if operations were left unfinished. The drop waits while a living peer has no room for those
/// messages, unless the thread is panicking; [`LINGER`](crate::settings::LINGER) and [`Tx::abort`] cut that short.
#[doc(alias = "uct_iface_h")]
pub trait Iface: Tx + for<'a> HasSender<Sender<'a> = Sender<'a>> + AsFd + Send + 'static {
    #[doc(hidden)] // For `iface!`, and no part of the API.
    fn engine(&mut self) -> &mut Engine;

    /// The bytes that a peer needs to connect. They hold a secret: whoever has them can.
    #[doc(alias = "uct_iface_get_address")]
    fn address(&self) -> &[u8] {
        self.core().switchboard.address()
    }

    /// An address that has 64 bytes on every host, for where there is no room for more. It names only the best
    /// IP addresses (three of IPv4, or one of IPv6), and no [`SOCKET_DIR`](crate::settings::SOCKET_DIR).
    fn short_address(&self) -> [u8; 64] {
        self.core().switchboard.short_address()
    }

    /// The settings that it was opened with.
    fn opened_with(&self) -> &Settings {
        &self.core().settings
    }

    /// Starts to connect, and returns at once. [`Event::Connected`] or [`Event::Failed`] follows once both
    /// sides have progressed. Two ifaces share one open endpoint, whichever of them asks, and however often.
    ///
    /// An iface can connect to itself. Then the two ends may be one endpoint, as on `self`, or two, of which
    /// this returns one: answer on the endpoint that a message names.
    ///
    /// # Errors
    /// [`Error::BadAddress`], [`Error::Limit`] or [`Error::Forked`].
    #[doc(alias = "uct_ep_create")]
    fn connect(&mut self, address: &[u8]) -> Result<Ep> {
        self.engine().core.connect(address)
    }

    /// Whether `ep` has come up, for code that does not see the iface's events. It can say so before
    /// [`Event::Connected`] is reported.
    ///
    /// # Errors
    /// [`Error::Closed`], or the reason for its failure, while it is ending; then [`Error::StaleEp`].
    /// [`Error::Forked`].
    fn is_connected(&self, ep: Ep) -> Result<bool> {
        self.core().is_connected(ep)
    }

    /// Does the work that is due, and hands each event to `on`. Returns zero if it found nothing to do.
    ///
    /// If `on` panics, that event counts as delivered and the iface stays usable.
    #[doc(alias = "uct_iface_progress", alias = "uct_worker_progress")]
    #[inline]
    fn progress(&mut self, mut on: impl FnMut(&mut Sender<'_>, Event<'_>)) -> usize {
        self.engine().step_inline::<Self::Lane>(Some(&mut on))
    }

    /// Lets the transport gather what `send` sends, which then leaves when `send` returns.
    #[inline]
    fn batch<R>(&mut self, send: impl FnOnce(&mut Sender<'_>) -> R) -> R {
        self.engine().corked(send)
    }

    /// Prepares to sleep. If it returns true, the fd becomes readable as soon as `progress` has work (and
    /// now and then without); if false, there is work already. Any other call undoes it.
    #[doc(alias = "uct_iface_event_arm")]
    fn arm(&mut self) -> bool {
        self.engine().arm_for_events()
    }

    /// Sleeps until `progress` may have work, and returns false if `timeout` passed first.
    ///
    /// # Errors
    /// [`Error::Os`] if the system refuses to poll.
    fn wait(&mut self, timeout: Option<Duration>) -> Result<bool> {
        if self.arm() { self.engine().sleep(timeout) } else { Ok(true) }
    }
}

/// An iface type that can be found and opened.
#[doc(alias = "uct_component_h")]
pub trait Transport: Iface + From<Engine> {
    /// Its name, such as `posix`.
    const NAME: &'static str;

    /// The settings that it reads beside the [common ones](crate::settings).
    fn settings() -> &'static [&'static dyn Entry] {
        &[]
    }

    /// Its devices on this machine, usable or not. There is at least one entry.
    #[doc(alias = "uct_md_query_tl_resources")]
    fn devices(settings: &Settings) -> Vec<Device> {
        vec![Device::probe::<Self>("memory", settings)]
    }

    /// Adds its lane to an iface that is being opened, on the named device or on the best one.
    ///
    /// # Errors
    /// Those of [`open`](Self::open).
    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError>;

    /// Opens an iface on the named device, or on the best one.
    ///
    /// # Errors
    /// If there is no such device, or the system refuses what the transport needs.
    #[doc(alias = "uct_iface_open")]
    fn open(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        Setup::open::<Self, Self>(device, settings)
    }
}

/// A device of a transport, as discovery found it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Device {
    /// The transport's name.
    pub transport: &'static str,
    /// The device's name.
    pub name: String,
    /// What it can do, or why it is unusable and the remedy.
    pub attributes: Result<Attributes, SetupError>,
    /// What the transport chose or found for it, such as its address: labels and values for people to read.
    pub details: Vec<(&'static str, String)>,
}

impl Device {
    /// A device of `T` that is known to be of no use.
    pub fn unusable<T: Transport>(name: &str, why: SetupError) -> Self {
        Self { transport: T::NAME, name: name.to_owned(), attributes: Err(why), details: Vec::new() }
    }

    /// Finds out what a device of `T` can do, by opening it.
    pub fn probe<T: Transport>(name: &str, settings: &Settings) -> Self {
        let attributes = T::open(Some(name), settings).map(|iface| iface.attributes().clone());
        Self { transport: T::NAME, name: name.to_owned(), attributes, details: Vec::new() }
    }
}
