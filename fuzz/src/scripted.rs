//! The real engine over a transport whose one peer is the fuzzer's input.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::event::{EventfdFlags, eventfd};
use ucs::racy::{Memory, RacyMut};
use uct_core::transport::{Block, Core, Driver, Engine, Grant, Handler, Host, Link, PrivateDomain, Reach};
use uct_core::{Attributes, Ep, Error, Features, Result, Settings};

use crate::input::{step, take, word};

#[path = "../../crates/uct-core/src/transport/format.rs"]
#[allow(dead_code, unfulfilled_lint_expectations)]
mod format;
#[path = "../../crates/uct-core/src/transport/key.rs"]
#[allow(dead_code)]
mod key;

/// The peer's process.
pub const PEER: u64 = 7;
/// The kinds of step that are the peer's. Those from [`FIRST_CALL`] on are left to each target.
pub const RECORD: u8 = 0;
pub const BULK: u8 = 1;
pub const TOGGLE_ROOM: u8 = 2;
pub const FIRST_CALL: u8 = 3;

uct_core::engine_iface! {
    /// An iface that receives what its [`Peer`] is told to say.
    pub struct Scripted(Player);
}

impl Scripted {
    pub fn open(settings: &Settings) -> (Self, Peer) {
        let peer = Peer::default();
        let fd = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let player = Player { peer: peer.clone(), fd, ep: None, is_held: true };
        let attributes = Attributes::new(Peer::NAME, "memory", Features::CPU_ATOMICS, Peer::MAX_MESSAGE);
        let domain = Arc::new(PrivateDomain::new(settings));
        (Self(Engine::new(peer.clone(), player, attributes, domain, settings)), peer)
    }

    pub fn core(&mut self) -> &mut Core<Peer> {
        self.0.halves().unwrap().1
    }
}

/// The key of one of the peer's regions.
pub fn key(region: u64) -> Vec<u8> {
    key::Key { process: PEER, region }.encode()
}

/// Seeds from what the code itself says: two sides make their calls, and each hears the other, turn by turn.
pub fn converse(calls: [&[u8]; 2], play: fn(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let mut heard = Vec::new();
    let turn = |calls: &[u8]| {
        let input = [calls, &heard].concat();
        heard = play(&input);
        input
    };
    calls.into_iter().cycle().take(8).map(turn).collect()
}

#[derive(Clone, Default)]
pub struct Peer(Arc<Mutex<Script>>);

#[derive(Default)]
struct Script {
    /// The kind of step, the tag and the rest.
    coming: VecDeque<(u8, u16, Vec<u8>)>,
    /// What the iface has sent, as steps.
    sent: Vec<u8>,
    is_full: bool,
    has_died: bool,
}

impl Peer {
    /// Takes a step of a kind below [`FIRST_CALL`]. The body of a record starts with its tag.
    pub fn act(&self, kind: u8, mut body: &[u8]) {
        match kind {
            TOGGLE_ROOM => self.script().is_full ^= true,
            _ => self.script().coming.push_back((kind, u16::from_le_bytes(take(&mut body)), body.to_vec())),
        }
    }

    /// Ends its process, and returns the steps that would say what it was sent.
    pub fn die(&self) -> Vec<u8> {
        self.script().has_died = true;
        std::mem::take(&mut self.script().sent)
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }
}

impl Link for Peer {
    const NAME: &'static str = "scripted";
    /// So short that a small input reaches the code for long transfers.
    const MAX_MESSAGE: usize = 160;
    const DELIVERS_ON_SEND: bool = false;
    type Conn = ();
    type Window = std::convert::Infallible;

    fn send(
        &mut self,
        (): &mut (),
        tag: u16,
        max_len: usize,
        fill: impl FnOnce(RacyMut<'_>) -> Result<usize>,
    ) -> Result<()> {
        assert!(max_len <= Self::MAX_RECORD);
        if self.script().is_full {
            return Err(Error::WouldBlock);
        }
        let mut room = vec![0; max_len];
        let len = fill((&mut room[..]).into())?;
        self.script().sent.extend(step(RECORD, &[&tag.to_le_bytes(), &room[..len]].concat()));
        Ok(())
    }

    fn has_room(&mut self, (): &mut ()) -> bool {
        !self.script().is_full
    }

    fn grant(&mut self, (): &mut (), _: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(Some(Grant::default()))
    }

    fn attach(&mut self, (): &mut (), _: Grant, len: u64, _: bool) -> Result<Reach<Self::Window>> {
        if !(1..=4096).contains(&len) {
            return Err(Error::Protocol("it has no region of that length"));
        }
        let memory = ucs::alloc::Request::new("grant", len as usize).methods(&[ucs::alloc::Method::Heap]);
        Ok(Reach::Mapped(Memory::from(memory.allocate().unwrap()).truncated(len as usize)))
    }
}

pub struct Player {
    peer: Peer,
    fd: OwnedFd,
    ep: Option<Ep>,
    is_held: bool,
}

impl Driver for Player {
    type Link = Peer;

    fn address(&self) -> &[u8] {
        &[]
    }

    fn connect(&mut self, core: &mut Core<Peer>, _: &[u8]) -> Result<Ep> {
        let ep = core.admit()?;
        core.establish(ep, PEER, ());
        Ok(*self.ep.insert(ep))
    }

    fn poll(&mut self, host: &mut Host<'_, Peer, impl Handler<Peer>>) -> usize {
        let Some(ep) = self.ep.filter(|_| !self.is_held) else { return 0 };
        let next = self.peer.script().coming.pop_front();
        match next {
            None if self.peer.script().has_died => host.core.hang_up(ep),
            None => return 0,
            Some(next) if !host.core.accepts(ep, next.1) => {
                self.is_held = true;
                self.peer.script().coming.push_front(next);
            }
            Some((RECORD, tag, bytes)) => host.deliver(ep, tag, bytes[..].into()),
            Some((_, tag, bytes)) => {
                let mut bytes = &bytes[..];
                let head = [word(&mut bytes), word(&mut bytes)];
                if let Err(error) = host.core.land_copy(ep, tag, head, 0, bytes) {
                    host.core.end(ep, Err(error));
                }
            }
        }
        1
    }

    fn resume(&mut self, _: Ep) {
        self.is_held = false;
    }

    fn detach(&mut self, _: &mut Peer, _: Ep, _: Option<()>) {
        self.ep = None;
    }

    fn arm(&mut self, _: &mut Core<Peer>) -> bool {
        false
    }
}

impl AsFd for Player {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
