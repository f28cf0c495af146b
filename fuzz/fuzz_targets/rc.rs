//! What `rc` does with a peer's frames and records, among the calls of both users.
//!
//! Two ifaces connect over loopback and a double of the adapter. Steps write to their TCP connection and their
//! queue pairs behind their backs, at any moment from the greeting on.
#![no_main]

#[path = "../../uct-ib/tests/double/mod.rs"]
mod double;
#[path = "../../tests/fixtures/mod.rs"]
mod fixtures;

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;
use std::time::Duration;

use double::sys::{IBV_ACCESS_REMOTE_READ, IBV_EVENT_QP_LAST_WQE_REACHED};
use double::{Model, Windows};
use uct::{Ep, Event, Iface, Rc, Region, Rights, Rkey, Settings, Status, Transport, Tx};
use uct_fuzz::input::{step, steps, take};

const FRAME_LEN: usize = 56;

/// The kinds of steps. The highest bit of the byte chooses the side.
mod kind {
    pub const PROGRESS: u8 = 0;
    pub const SETTLE: u8 = 1;
    pub const FRAME: u8 = 2;
    pub const BYTES: u8 = 3;
    pub const RECORD: u8 = 4;
    pub const SEND: u8 = 5;
    pub const IMPORT: u8 = 6;
    pub const GET: u8 = 7;
    pub const RELEASE: u8 = 8;
    pub const NEW_REGION: u8 = 9;
    pub const FLUSH: u8 = 10;
    pub const SUSPEND: u8 = 11;
    pub const RESTORE: u8 = 12;
    pub const CLOSE: u8 = 13;
    pub const EVENT: u8 = 14;
    pub const COUNT: u8 = 15;
    pub const OTHER_SIDE: u8 = 0x80;
}

struct Side {
    iface: Rc,
    ep: Option<Ep>,
    has_ended: bool,
    region: Region,
    rkey: Option<Rkey>,
    pending: usize,
}

impl Side {
    fn open() -> Self {
        const VARS: [(&str, &str); 3] =
            [("UCT_NET_DEVICES", "lo"), ("UCT_LINGER", "0s"), ("UCT_RC_RECEIVE_BUFFERS", "64")];
        static SETTINGS: LazyLock<Settings> = LazyLock::new(|| uct_fuzz::settings(&VARS));
        let iface = Rc::open(None, &SETTINGS).unwrap();
        let region = iface.domain().region(100, Rights::Read).unwrap();
        Self { iface, ep: None, has_ended: false, region, rkey: None, pending: 0 }
    }

    fn progress(&mut self) -> usize {
        self.iface.progress(|_, event| match event {
            Event::Connected(ep) => self.ep = Some(ep),
            Event::Completed(_) => self.pending = self.pending.checked_sub(1).expect("it completed twice"),
            Event::Closed(_) | Event::Failed(..) => {
                assert!(!std::mem::replace(&mut self.has_ended, true), "it ended twice");
                assert_eq!(self.pending, 0, "an operation never completed");
            }
            _ => assert!(!self.has_ended, "an event came after the end"),
        })
    }

    fn call(&mut self, kind: u8, body: &[u8], key: &[u8]) -> Option<()> {
        let Self { iface, ep, rkey, .. } = self;
        match kind {
            kind::SUSPEND => iface.suspend().ok()?,
            kind::RESTORE => iface.restore().unwrap(),
            kind::NEW_REGION => self.region = iface.domain().region(100, Rights::Read).unwrap(),
            kind::SEND => iface.am_short((*ep)?, 0, body).ok()?,
            kind::IMPORT => *rkey = Some(iface.import((*ep)?, key).ok()?),
            kind::GET => {
                self.pending +=
                    usize::from(iface.get_short((*rkey)?, 0, &mut [0; 8], 0).ok()? == Status::Pending)
            }
            kind::RELEASE => iface.release(rkey.take()?).ok()?,
            kind::FLUSH => self.pending += usize::from(iface.flush((*ep)?, 0).ok()? == Status::Pending),
            _ => iface.close((*ep)?).ok()?,
        }
        Some(())
    }
}

/// Second handles on both ends of the one TCP connection.
fn side_channels() -> Vec<TcpStream> {
    let connection = |fd| {
        // SAFETY: no other thread opens or closes any, and the call fails for one that is not open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let peer = SocketAddr::try_from(rustix::net::getpeername(fd).ok()??).ok()?;
        peer.ip().is_loopback().then_some(fd)
    };
    let fds: Vec<_> = (3..64).filter_map(connection).collect();
    let ends: Vec<TcpStream> = fds.iter().map(|fd| fd.try_clone_to_owned().unwrap().into()).collect();
    // A reset leaves no port in TIME_WAIT.
    ends.iter().for_each(|end| rustix::net::sockopt::set_socket_linger(end, Some(Duration::ZERO)).unwrap());
    assert_eq!(ends.len(), 2);
    ends
}

fn play(windows: Windows, input: &[u8]) {
    double::install(Model { windows, ..Model::default() });
    let mut sides = [Side::open(), Side::open()];
    let address = sides[1].iface.address().to_vec();
    sides[0].ep = Some(sides[0].iface.connect(&address).unwrap());
    while double::queue_pairs().is_empty() {
        sides.iter_mut().for_each(|side| _ = side.progress());
    }
    let mut sockets = side_channels();
    let mut regions = Vec::new();
    for (byte, mut body) in steps(input) {
        regions.extend(sides.iter().map(|side| side.region.as_ptr().addr()));
        let side = usize::from(byte & kind::OTHER_SIDE != 0);
        let qp = double::queue_pairs().get(side).copied();
        match (byte & !kind::OTHER_SIDE) % kind::COUNT {
            kind::PROGRESS => _ = sides[side].progress(),
            kind::SETTLE => (0..8).for_each(|_| sides.iter_mut().for_each(|side| _ = side.progress())),
            kind::FRAME => _ = sockets[side].write(&take::<FRAME_LEN>(&mut body)),
            kind::BYTES => _ = sockets[side].write(body),
            kind::RECORD => {
                let immediate = Some(u32::from_be_bytes(take(&mut body))).filter(|&it| it != u32::MAX);
                qp.into_iter().for_each(|qp| double::receive(qp, immediate, body));
            }
            kind::EVENT => {
                let event =
                    Some(take::<1>(&mut body)[0].into()).filter(|&it| it != IBV_EVENT_QP_LAST_WQE_REACHED);
                qp.zip(event).into_iter().for_each(|(qp, event)| double::raise(qp, event));
            }
            kind => {
                let key = sides[1 - side].region.key();
                sides[side].call(kind, body, &key);
            }
        }
        // The switchboard otherwise looks at its sockets once per tick of the clock.
        sides.iter_mut().for_each(|side| _ = side.iface.arm());
        for (bytes, access) in double::queue_pairs().into_iter().flat_map(double::reachable_through) {
            assert!(regions.contains(&bytes.start) && bytes.len() == 100 && access == IBV_ACCESS_REMOTE_READ);
        }
    }
    drop(sides);
    assert!(double::is_unused(), "a verbs object was leaked");
}

fn seeds() -> Vec<Vec<u8>> {
    use kind::*;
    let calls =
        |kinds: &[u8]| kinds.iter().flat_map(|&kind| [step(kind, &[]), step(SETTLE, &[])].concat()).collect();
    let grant: Vec<u8> = calls(&[PROGRESS, SEND, IMPORT, IMPORT, GET, FLUSH]);
    let suspension: Vec<u8> = calls(&[OTHER_SIDE | SUSPEND, OTHER_SIDE | SUSPEND, OTHER_SIDE | RESTORE, GET]);
    let ending: Vec<u8> = calls(&[RELEASE, OTHER_SIDE | NEW_REGION, CLOSE]);
    let fixtures = ["address", "ready", "reached", "skip", "stop", "quiet", "key", "goodbye", "refusal"];
    let frames = fixtures.map(|name| step(FRAME, &fixtures::RC.get(name)));
    let records = ["immediate", "credits only"].map(|name| step(RECORD, &fixtures::RC.get(name)));
    let mut seeds = Vec::new();
    for intrusion in frames.into_iter().chain(records).chain([Vec::new()]) {
        seeds.push([&[0][..], &intrusion, &grant].concat());
        seeds.push([&[0][..], &grant, &intrusion, &suspension, &ending].concat());
        seeds.push([&[1][..], &grant, &suspension[..8], &intrusion, &suspension[8..], &ending].concat());
    }
    seeds
}

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    if let [model, steps @ ..] = input {
        play(if model % 2 == 0 { Windows::Work } else { Windows::Missing }, steps);
    }
});
