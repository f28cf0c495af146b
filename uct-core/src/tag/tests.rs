//! Tagged messages against the fixtures of their records, and against peers that break the protocol.

use super::{Event, Filter, Header, Tagged};
use crate::engine::tests::{PEER, Recorder};
use crate::engine::wire;
use crate::fixtures::ENGINE;
use crate::transport::Engine;
use crate::{Buffer, Ep, Error, Features, Iface, Posted, Rights, Tx};

const TWENTY: &[u8] = b"twenty bytes of text";

struct Side {
    tagged: Tagged<Engine>,
    ep: Ep,
}

impl Side {
    fn new(features: Features) -> Self {
        let mut tagged = Tagged::from(Engine::recording(features));
        let core = &mut tagged.engine().core;
        let ep = core.endpoints.admit(false).unwrap();
        core.assign(ep, 0, PEER);
        core.establish(ep);
        assert!(matches!(tagged.poll(), Some(Event::Connected(_))));
        let mut side = Self { tagged, ep };
        side.has_said(&["credit"]);
        side
    }

    fn recorder(&mut self) -> &mut Recorder {
        self.tagged.engine().core.link()
    }

    fn hear(&mut self, record: &[u8]) {
        self.tagged.engine().hear(self.ep, record, None);
        self.tagged.progress();
    }

    fn hear_words(&mut self, kind: u16, words: &[u64]) {
        self.hear(&Vec::from_iter(
            kind.to_le_bytes().into_iter().chain(words.iter().flat_map(|it| it.to_le_bytes())),
        ));
    }

    #[track_caller]
    fn has_said(&mut self, names: &[&str]) {
        self.tagged.progress();
        assert_eq!(
            std::mem::take(&mut self.recorder().records),
            Vec::from_iter(names.iter().map(|it| ENGINE.get(it)))
        );
    }

    fn failure(&mut self) -> Option<Error> {
        std::iter::from_fn(|| self.tagged.poll()).find_map(|event| match event {
            Event::Failed(_, why) => Some(why),
            _ => None,
        })
    }
}

#[test]
fn it_sends_as_in_its_fixtures() {
    let mut side = Side::new(Features::empty());
    side.tagged.send_blocking(side.ep, 9, b"hi").unwrap();
    let request = side.tagged.post_send(side.ep, 9, Buffer::from(TWENTY.to_vec())).unwrap();
    side.has_said(&["eager", "offer"]);
    side.hear(&ENGINE.get("clear"));
    side.has_said(&["first piece", "last piece"]);
    request.wait(&mut side.tagged).result.unwrap();
}

#[test]
fn it_receives_the_records_of_its_fixtures() {
    let mut side = Side::new(Features::empty());
    ["eager", "offer"].into_iter().for_each(|name| side.hear(&ENGINE.get(name)));
    assert_eq!(side.tagged.recv_vec(Filter::tag(9)).unwrap().1, b"hi");
    let request = side.tagged.post_recv_alloc(Filter::tag(9)).unwrap();
    side.has_said(&["clear"]);
    ["first piece", "last piece"].into_iter().for_each(|name| side.hear(&ENGINE.get(name)));
    assert_eq!(&request.wait(&mut side.tagged).memory.into_buffer().unwrap()[..], TWENTY);

    ["offer", "withdraw"].into_iter().for_each(|name| side.hear(&ENGINE.get(name)));
    assert_eq!((side.tagged.probe(Filter::ANY), side.failure()), (None, None));
}

#[test]
fn a_context_and_data_travel_as_in_their_fixture() {
    let mut side = Side::new(Features::empty());
    assert!(side.tagged.try_send(side.ep, Header::new(9).with_data(42).in_context(3), b"hi"));
    side.has_said(&["labelled"]);
    side.hear(&ENGINE.get("labelled"));
    assert_eq!(side.tagged.probe(Filter::ANY), None);
    let (envelope, bytes) = side.tagged.recv_vec(Filter::tag(9).in_context(3)).unwrap();
    assert_eq!((envelope.context(), envelope.data(), &bytes[..]), (3, Some(42), &b"hi"[..]));
}

#[test]
fn a_truncating_receive_that_is_given_up_leaves_the_start_of_its_message() {
    for (room, expected) in [(8, Ok(20)), (20, Err(Error::Truncated { kept: 8 }))] {
        let mut side = Side::new(Features::empty());
        let (filter, at_once) = (Filter::ANY.truncating(), std::time::Duration::ZERO);
        side.hear(&ENGINE.get("offer"));
        assert_eq!(side.tagged.recv_timeout(filter, &mut [0; 8], at_once), Err(Error::TimedOut));
        let piece = [&wire::TAG_DATA.to_le_bytes()[..], &1_u64.to_le_bytes(), &[0; 56], &TWENTY[..8]];
        side.hear(&piece.concat());

        let mut sink = vec![0; room];
        assert_eq!(side.tagged.recv_timeout(filter, &mut sink, at_once).map(|it| it.len), expected);
        assert_eq!((&sink[..8], side.tagged.probe(Filter::ANY)), (&TWENTY[..8], None));
    }
}

#[test]
fn a_peer_is_granted_only_the_bytes_of_its_message_and_only_to_read() {
    let mut side = Side::new(Features::ONE_SIDED_RMA);
    let region = side.tagged.domain().region(1 << 20, Rights::ReadWrite).unwrap();
    let request = side.tagged.post_send(side.ep, 9, region.span(4096, 20_000).unwrap()).unwrap();
    side.has_said(&["granted offer"]);
    assert_eq!(side.recorder().granted, [(20_000, Rights::Read)]);
    side.hear(&ENGINE.get("done"));
    request.wait(&mut side.tagged).result.unwrap();
}

#[test]
fn a_peer_that_breaks_the_protocol_fails_with_the_reason() {
    let offer = (wire::OFFER, &[1, 9, 5, 0, 0, 0][..]);
    for (records, reason) in [
        (vec![(wire::EAGER, &[][..])], "too short"),
        (vec![(wire::EAGER, &[9, 0][..]); 20_000], "more than its credit"),
        (vec![offer, offer], "under one id"),
        (vec![(wire::CLEAR, &[1, 0, 8, 0, 0, 0][..])], "not asked"),
        (vec![offer, (wire::TAG_DATA, &[1, 0, 0, 0, 0, 0, 0, 0, 0][..])], "not asked"),
        (vec![(wire::DONE, &[1, 1, 0, 0, 0, 0][..])], "not asked"),
    ] {
        let mut side = Side::new(Features::empty());
        // It never reads, so it is given no more credit.
        side.recorder().is_full = true;
        records.into_iter().for_each(|(kind, words)| side.hear_words(kind, words));
        let failure = side.failure().map(|why| why.to_string()).unwrap_or_default();
        assert!(failure.contains(reason), "{failure:?} lacks {reason:?}");
    }
}

#[test]
fn whatever_a_peer_says_each_operation_ends_once() {
    const NUMBERS: [u64; 8] = [0, 0, 1, 1, 2, 150, 5000, u64::MAX];
    let mut state = 1_u64;
    let mut random = move |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for _ in 0..5000 {
        let mut side = Side::new(Features::ONE_SIDED_RMA);
        for token in 0..2 {
            let memory = || Buffer::from(vec![0; 5000]);
            assert!(matches!(side.tagged.send(side.ep, 0, memory(), token), Ok(Posted::Pending)));
            _ = side.tagged.recv(Filter::ANY.from(side.ep), memory(), 2 + token).unwrap();
        }
        for _ in 0..8 {
            let words: [u64; 10] = std::array::from_fn(|_| NUMBERS[random(8)]);
            side.hear_words(wire::EAGER + random(8) as u16, &words[..[2, 6, 6, 10][random(4)]]);
        }
        _ = side.tagged.abort(side.ep);
        let ended = (0..20).filter_map(|_| match side.tagged.poll()? {
            Event::Sent(sent) => Some(sent.token),
            Event::Received(received) => Some(received.token),
            Event::Failed(..) => Some(4),
            _ => None,
        });
        let mut ended = Vec::from_iter(ended);
        ended.sort_unstable();
        assert_eq!(ended, [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_completion_with_a_reserved_token_leaves_no_owner_behind_for_a_slice() {
    let mut side = Side::new(Features::empty());
    side.tagged.am_short(side.ep, 0, &[]).unwrap();
    let flush = crate::IfaceExt::post_flush(&mut side.tagged, side.ep).unwrap();
    let mut forged = crate::Completion::new(crate::RESERVED_TOKEN, Ok(()));
    forged.local = Some(Buffer::from(vec![0; 64]).into());
    assert!(side.tagged.engine().core.complete_request(forged).is_none());
    flush.wait(&mut side.tagged).result.unwrap();

    let mut sink = [0; 20];
    side.hear(&ENGINE.get("offer"));
    assert_eq!(
        side.tagged.recv_timeout(Filter::ANY, &mut sink, std::time::Duration::ZERO),
        Err(Error::TimedOut)
    );
    ["first piece", "last piece"].into_iter().for_each(|name| side.hear(&ENGINE.get(name)));
    assert_eq!((sink, &side.tagged.recv_vec(Filter::ANY).unwrap().1[..]), ([0; 20], TWENTY));
}

#[test]
fn a_backlog_that_leaves_in_one_full_turn_holds_up_no_later_send() {
    let mut side = Side::new(Features::empty());
    side.recorder().is_full = true;
    for _ in 0..256 {
        _ = side.tagged.post_send(side.ep, 0, Vec::<u8>::new()).unwrap();
    }
    side.recorder().is_full = false;
    side.tagged.progress();
    assert_eq!(side.recorder().records.len(), 256);
    assert!(side.tagged.try_send(side.ep, Header::new(0), b""));
}
