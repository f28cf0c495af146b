//! The real engine over a transport whose one peer is the fuzzer's input.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use ucs::racy::Memory;
use uct_core::transport::{
    Block, Core, Driver, Fill, Grant, Host, Link, MAX_HEADER, PrivateDomain, Reach, Setup, Signal,
};
use uct_core::{Attributes, Ep, Error, Features, Iface, Result, Settings};

use crate::input::{step, take, word};

#[path = "../../uct-core/src/transport/format.rs"]
#[allow(dead_code, unfulfilled_lint_expectations)]
pub(crate) mod format;
#[path = "../../uct-core/src/transport/key.rs"]
#[allow(dead_code)]
mod key;

/// So short that a small input reaches the code for long transfers.
const MAX_MESSAGE: usize = 160;
/// The kinds of step that are the peer's. Those from [`FIRST_CALL`] on are left to each target.
pub const RECORD: u8 = 0;
pub const BULK: u8 = 1;
pub const TOGGLE_ROOM: u8 = 2;
pub const FIRST_CALL: u8 = 3;

uct_core::iface! {
    /// An iface that receives what its [`Peer`] is told to say.
    pub struct Scripted;
}

impl Scripted {
    /// The iface, with its one endpoint.
    pub fn open(settings: &Settings) -> (Self, Ep, Peer) {
        let (peer, mut setup) = (Peer::default(), Setup::new(settings).unwrap());
        setup.add_lane(peer.clone(), Player { peer: peer.clone(), ep: None });
        let attributes = Attributes::new("scripted", "memory", Features::CPU_ATOMICS, MAX_MESSAGE);
        setup.add_transport::<Peer>(attributes, Arc::new(PrivateDomain::new(settings))).unwrap();
        let mut iface: Self = setup.finish().unwrap();
        let ep = iface.connect(&iface.short_address()).unwrap();
        (iface, ep, peer)
    }
}

/// The key of one of the peer's regions.
pub fn key(region: u64) -> Vec<u8> {
    key::Key { process: ucs::os::Process::current().id(), region }.encode()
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
    fn send(&mut self, _: Ep, tag: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        assert!(max_len <= MAX_MESSAGE + MAX_HEADER);
        if self.script().is_full {
            return Err(Error::WouldBlock);
        }
        let mut room = vec![0; max_len];
        let len = fill((&mut room[..]).into())?;
        self.script().sent.extend(step(RECORD, &[&tag.to_le_bytes(), &room[..len]].concat()));
        Ok(())
    }

    fn delivers_on_send(&self) -> bool {
        false
    }

    fn has_room(&mut self, _: Ep) -> bool {
        !self.script().is_full
    }

    fn grant(&mut self, _: Ep, _: &Arc<Block>) -> Result<Option<Grant>> {
        Ok(Some(Grant::default()))
    }

    fn attach(&mut self, _: Ep, _: Grant, len: u64, _: bool) -> Result<Reach> {
        if !(1..=4096).contains(&len) {
            return Err(Error::Protocol("it has no region of that length"));
        }
        let memory = ucs::alloc::Request::new("grant", len as usize).methods(&[ucs::alloc::Method::Heap]);
        Ok(Reach::Mapped(Memory::from(memory.allocate().unwrap()).truncated(len as usize)))
    }
}

pub struct Player {
    peer: Peer,
    /// The endpoint, unless it is held.
    ep: Option<Ep>,
}

impl Driver for Player {
    fn signal(&mut self, _: &mut Core, _: Signal) {}

    fn poll(&mut self, host: &mut Host<'_>) -> usize {
        let Some(ep) = self.ep else { return 0 };
        let next = self.peer.script().coming.pop_front();
        match next {
            None if self.peer.script().has_died => host.core.hang_up(ep),
            None => return 0,
            Some(next) if !host.core.accepts(ep, next.1) => {
                self.ep = None;
                self.peer.script().coming.push_front(next);
            }
            Some((RECORD, tag, bytes)) => _ = host.deliver(ep, tag, bytes[..].into()),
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

    fn resume(&mut self, _: &mut Core, ep: Ep) {
        self.ep = Some(ep);
    }

    fn detach(&mut self, _: &mut Core, _: Ep) {
        self.ep = None;
    }

    fn arm(&mut self, _: &mut Core) -> bool {
        false
    }
}
