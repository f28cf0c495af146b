//! The engine against the fixtures of its records, in both roles.

use std::sync::Arc;

use ucs::alloc::Request;
use zerocopy::IntoBytes;

use super::wire::{self, Answer};
use super::{Core, Engine, Host, Sender};
use crate::fixtures::ENGINE;
use crate::transport::{Block, Driver, Fill, Grant, Key, Link, PrivateDomain, Reach, Setup, Signal};
use crate::{
    Atomic, AtomicOp, Attributes, Ep, Error, Event, Features, IfaceExt, Result, Rights, Settings, Tx,
};

const PLACEHOLDER: u64 = u64::from_le_bytes(*b"REGIONID");
const GRANT: Grant = [0x11, 0x22];
pub(crate) const PEER: u64 = 1;

#[derive(Default)]
pub(crate) struct Recorder {
    /// Each behind its kind.
    pub(crate) records: Vec<Vec<u8>>,
    pub(crate) granted: Vec<(usize, Rights)>,
    pub(crate) is_full: bool,
}

impl Link for Recorder {
    fn send(&mut self, _: Ep, kind: u16, max_len: usize, fill: Fill<'_>) -> Result<()> {
        if self.is_full {
            return Err(Error::WouldBlock);
        }
        let mut room = vec![0; max_len];
        let len = fill((&mut room[..]).into())?;
        self.records.push([&kind.to_le_bytes(), &room[..len]].concat());
        Ok(())
    }

    fn delivers_on_send(&self) -> bool {
        false
    }

    fn has_room(&mut self, _: Ep) -> bool {
        !self.is_full
    }

    fn grant(&mut self, _: Ep, block: &Arc<Block>) -> Result<Option<Grant>> {
        self.granted.push((block.memory().bytes().len(), block.rights()));
        Ok(Some(GRANT))
    }

    fn attach(&mut self, _: Ep, grant: Grant, len: u64, _: bool) -> Result<Reach> {
        if grant != GRANT {
            return Err(Error::Denied);
        }
        Ok(Reach::Mapped(Request::new("grant", len as usize).allocate().unwrap().into()))
    }
}

struct Idle;

impl Driver for Idle {
    fn signal(&mut self, _: &mut Core, _: Signal) {}

    fn poll(&mut self, _: &mut Host<'_>) -> usize {
        0
    }

    fn resume(&mut self, _: &mut Core, _: Ep) {}

    fn detach(&mut self, _: &mut Core, _: Ep) {}

    fn arm(&mut self, _: &mut Core) -> bool {
        true
    }
}

impl Engine {
    pub(crate) fn recording(features: Features) -> Self {
        let mut setup = Setup::new(&Settings::default()).unwrap();
        let attributes = Attributes::new("recorder", "memory", features, 16);
        setup.add_lane(Recorder::default(), Idle);
        setup.add_transport::<Recorder>(attributes, Arc::new(PrivateDomain::new(&setup.settings))).unwrap();
        setup.finish().unwrap()
    }

    /// Delivers a record that is behind its kind, as a driver would.
    pub(crate) fn hear(&mut self, ep: Ep, record: &[u8], on: super::Handler<'_>) {
        let kind = u16::from_le_bytes([record[0], record[1]]);
        if self.core.accepts(ep, kind) {
            Host { core: &mut self.core, keeper: &self.keeper, on: on.map(|on| on as _) }.deliver(
                ep,
                kind,
                record[2..].into(),
            );
        }
    }
}

impl Core {
    pub(crate) fn failure(&mut self, ep: Ep) -> Option<Error> {
        self.endpoint(ep).unwrap().outcome?.err()
    }
}

struct Side {
    engine: Engine,
    ep: Ep,
    /// What takes the place of [`PLACEHOLDER`].
    region: u64,
}

impl Side {
    fn new() -> Self {
        let mut engine = Engine::recording(Features::empty());
        let ep = engine.core.endpoints.admit(false).unwrap();
        engine.core.assign(ep, 0, PEER);
        engine.core.establish(ep);
        Self { engine, ep, region: PLACEHOLDER }
    }

    fn tx(&mut self) -> Sender<'_> {
        self.engine.sender()
    }

    fn record(&self, name: &str) -> Vec<u8> {
        let mut record = ENGINE.get(name);
        if record[2..].starts_with(&PLACEHOLDER.to_le_bytes()) {
            record[2..10].copy_from_slice(&self.region.to_le_bytes());
        }
        record
    }

    fn hear(&mut self, names: &[&str], mut on: impl FnMut(Event<'_>)) {
        for name in names {
            let record = self.record(name);
            self.engine.hear(self.ep, &record, Some(&mut |_, event| on(event)));
            assert_eq!(self.engine.core.failure(self.ep), None, "after {name}");
        }
    }

    #[track_caller]
    fn has_said(&mut self, names: &[&str]) {
        let expected: Vec<_> = names.iter().map(|name| self.record(name)).collect();
        assert_eq!(std::mem::take(&mut self.engine.core.link::<Recorder>().records), expected);
    }
}

fn key() -> Vec<u8> {
    Key { process: PEER, region: PLACEHOLDER }.encode()
}

#[test]
fn it_asks_and_reads_replies_as_in_its_fixtures() {
    let mut side = Side::new();
    let ep = side.ep;
    assert_eq!(side.tx().import(ep, &key()).unwrap_err(), Error::WouldBlock);
    side.has_said(&["import"]);
    side.hear(&["no grant"], |_| {});
    let mut tx = side.tx();
    let (rkey, mut source) = (tx.import(ep, &key()).unwrap(), tx.domain().buffer(12).unwrap());
    let sink = tx.domain().buffer(20).unwrap();
    source.copy_from_slice(b"efghijklmnop");
    tx.am_short(ep, 7, b"hi").unwrap();
    tx.put_short(rkey, 0, b"abcd").unwrap();
    _ = tx.put_zcopy(rkey, 4, source.into(), 0).unwrap();
    tx.atomic(rkey, 16, AtomicOp::Add(u32::from_le_bytes(*b"qrst"))).unwrap();
    tx.atomic_fetch(rkey, 24, AtomicOp::CompareSwap { expected: 5_u64, new: 9 }, 1).unwrap();
    _ = tx.get_zcopy(rkey, 0, sink.into(), 2).unwrap();
    _ = tx.flush(ep, 3).unwrap();
    side.has_said(&["message", "put", "put part", "put last", "atomic", "fetch", "get", "sync"]);

    let mut completions = Vec::new();
    side.hear(&["put done", "fetched", "data", "got", "synced"], |event| {
        let Event::Completed(done) = event else { panic!("{event:?}") };
        let bytes = done.local.map(|local| local.into_buffer().unwrap().to_vec());
        completions.push((done.result, done.value, bytes));
    });
    let [put, got] = [&b"efghijklmnop"[..], b"abcdefghijklmnopqrst"].map(|bytes| Some(bytes.to_vec()));
    let ok = Ok(());
    assert_eq!(completions, [(ok, None, put), (ok, Some(5), None), (ok, None, got), (ok, None, None)]);
}

#[test]
fn it_imports_and_closes_as_in_its_fixtures() {
    let mut side = Side::new();
    let (ep, key) = (side.ep, key());
    assert_eq!(side.tx().import(ep, &key).unwrap_err(), Error::WouldBlock);
    side.hear(&["granted", "revoke"], |_| {});
    side.tx().close(ep).unwrap();
    side.has_said(&["import", "release", "close"]);
}

#[test]
fn it_serves_requests_of_its_fixtures() {
    let (mut side, mut messages) = (Side::new(), Vec::new());
    let region = side.engine.core.domain.region(32, Rights::ReadWrite).unwrap();
    region.write(16, [0, 5].map(u64::to_le_bytes).as_flattened()).unwrap();
    side.region = Key::parse(&region.key()).unwrap().region;
    let requests = ["message", "put", "put part", "put last", "atomic", "fetch", "get", "sync", "import"];
    side.hear(&requests, |event| {
        let Event::Message(message) = event else { panic!("{event:?}") };
        messages.push((message.id, message.payload.to_vec()));
    });
    side.has_said(&["put done", "fetched", "data", "got", "synced", "granted"]);
    assert_eq!((messages, region.atomic(24, AtomicOp::Add(0_u64))), (vec![(7, b"hi".to_vec())], Ok(9)));

    let retired = region.retire();
    side.engine.core.revoke_retired();
    side.engine.core.pump(side.ep);
    side.has_said(&["revoke"]);
    assert!(!retired.is_idle());
    side.hear(&["release", "close"], |_| {});
    assert!(retired.is_idle());
    side.has_said(&["close"]);
}

#[test]
fn lists_and_streams_are_as_in_its_fixtures() {
    let mut side = Side::new();
    let ep = side.ep;
    assert_eq!(side.tx().import(ep, &key()).unwrap_err(), Error::WouldBlock);
    side.hear(&["no grant"], |_| {});
    let rkey = side.tx().import(ep, &key()).unwrap();
    _ = side.engine.post_get_list(rkey, &[4..6, 9..9], vec![0_u8; 2]).unwrap();
    side.has_said(&["import", "list", "get of the list"]);

    let mut sink = [0; 8];
    assert_eq!(side.engine.core.write_stream(ep, b"hi"), Ok(2));
    side.engine.core.shut_stream(ep).unwrap();
    side.has_said(&["stream", "stream end"]);
    side.hear(&["stream credit", "stream", "stream end"], |_| {});
    assert_eq!([(); 2].map(|()| side.engine.core.take_unread(ep, &mut sink)), [Ok(2), Ok(0)]);
    assert_eq!(&sink[..2], b"hi");
}

#[test]
fn a_peer_that_oversteps_a_list_or_a_stream_is_failed() {
    let record = |kind: u16, words: &[u64]| [&kind.to_le_bytes(), words.as_bytes()].concat();
    for (records, times) in [
        (vec![record(wire::LIST, &[1])], 1),
        (vec![record(wire::LIST, &[0, u64::MAX])], 2),
        (vec![record(wire::LIST, &[0, 1].repeat(1 << 10))], (1 << 10) + 1),
        (vec![record(wire::STREAM, &[0; 1 << 10])], (1 << 8) + 1),
        (vec![record(wire::STREAM_END, &[]), record(wire::STREAM, &[0])], 1),
        (vec![record(wire::STREAM_CREDIT, &[1])], 1),
    ] {
        let mut side = Side::new();
        for record in records.iter().cycle().take(records.len() * times) {
            assert_eq!(side.engine.core.failure(side.ep), None);
            side.engine.hear(side.ep, record, None);
        }
        assert!(matches!(side.engine.core.failure(side.ep), Some(Error::Protocol(_))));
    }
}

#[test]
fn failures_and_atomic_operations_have_the_codes_of_its_fixtures() {
    for (name, error) in [
        ("ask again", Error::WouldBlock),
        ("out of bounds", Error::OutOfBounds { end: 40, limit: 32 }),
        ("misaligned", Error::Misaligned),
        ("denied", Error::Denied),
        ("region gone", Error::RegionGone),
    ] {
        let words = wire::parse(ENGINE.get(name)[2..].into()).unwrap().0;
        assert!(matches!(Answer::decode(words), Ok(Answer::Failed(read)) if read == error), "{name}");
        assert_eq!(Answer::Failed(error).encode(), words);
    }
    use AtomicOp::*;
    let operations =
        [Add, And, Or, Xor, Swap, Mul, Min, Max, SignedMin, SignedMax, LogicalAnd, LogicalOr, LogicalXor];
    for (code, atomic) in ENGINE.words("operations").into_iter().zip(operations.map(|op| Atomic::U64(op(3))))
    {
        assert_eq!(wire::decode_atomic(code, 3, 0), Ok(atomic));
        assert_eq!(wire::encode_atomic(1, 2, atomic), [1, 2, code, 3, 0]);
    }
}
