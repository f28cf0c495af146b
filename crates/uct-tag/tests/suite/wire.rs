//! Tagged messaging against the fixtures of its messages. A plain `posix` iface plays the peer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use uct::{AnyIface, Ep, Error, Iface, Rights, Settings, Tx};
use uct_conformance::scaled;
use uct_tag::{Event, Filter, Tagged};

use crate::fixtures::TAG;

const TWELVE: &[u8] = b"twelve bytes";

struct Pair {
    tagged: Tagged<AnyIface>,
    peer: AnyIface,
    /// The peer's endpoint.
    back: Option<Ep>,
    ep: Ep,
    /// What the peer has got, each behind its id.
    said: VecDeque<Vec<u8>>,
    events: VecDeque<Event>,
}

impl Pair {
    fn new() -> Self {
        let vars = [
            ("UCT_TAG_EAGER_MAX", "8"),
            ("UCT_TAG_EAGER_CREDIT", "200"),
            ("UCT_TAG_MAX_HEADERS", "100"),
            ("UCT_TAG_RMA_FROM", "300"),
        ];
        let settings = Settings::from_vars(&uct_tag::settings::schema(), vars).unwrap().0;
        let [ours, peer] = [(); 2].map(|()| uct::open_with("posix", None, &settings).unwrap());
        let mut tagged = Tagged::new(ours, &settings);
        let ep = tagged.connect(peer.address()).unwrap();
        let mut pair = Self { tagged, peer, back: None, ep, said: VecDeque::new(), events: VecDeque::new() };
        pair.expect("hello");
        pair
    }

    fn greeted() -> Self {
        let mut pair = Self::new();
        pair.hear(&TAG.get("hello"));
        assert!(matches!(pair.event(), Event::Connected(_)));
        pair
    }

    #[track_caller]
    fn until<T>(&mut self, find: impl Fn(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + scaled(Duration::from_secs(30));
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "it did not come");
            self.events.extend(self.tagged.poll().filter(|event| !matches!(event, Event::Writable(_))));
            self.peer.progress(|_, event| {
                if let uct::Event::Message(message) = event {
                    self.back = Some(message.ep);
                    self.said.push_back([vec![message.id], message.payload.to_vec()].concat());
                }
            });
        }
    }

    fn hear(&mut self, message: &[u8]) {
        self.peer.am_short(self.back.unwrap(), message[0], &message[1..]).unwrap();
    }

    #[track_caller]
    fn expect(&mut self, name: &str) {
        assert_eq!(self.until(|pair| pair.said.pop_front()), TAG.get(name), "{name}");
    }

    #[track_caller]
    fn event(&mut self) -> Event {
        self.until(|pair| pair.events.pop_front())
    }

    fn send(&mut self, bytes: &[u8]) {
        let mut buffer = self.peer.domain().buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        _ = self.tagged.send(self.ep, 9, buffer, 0).unwrap();
    }

    /// Posts a receive, and has the peer say `messages`.
    fn receive(&mut self, messages: &[Vec<u8>]) -> Vec<u8> {
        _ = self.tagged.recv(Filter::tag(9), self.peer.domain().buffer(12).unwrap(), 0).unwrap();
        messages.iter().for_each(|message| self.hear(message));
        let Event::Received(received) = self.event() else { panic!("the receive did not end") };
        received.local.into_buffer().unwrap()[..received.result.unwrap().len].to_vec()
    }
}

#[test]
fn it_sends_as_in_its_fixtures() {
    let mut pair = Pair::greeted();
    // The third needs the credit.
    for _ in 0..2 {
        pair.send(b"hi");
        pair.expect("eager");
    }
    pair.hear(&TAG.get("credit"));
    pair.send(TWELVE);
    pair.expect("our offer");
    pair.hear(&TAG.get("their clear"));
    pair.expect("data");
    assert!(matches!(pair.event(), Event::Sent(sent) if sent.result.is_ok()));
    pair.send(b"hi");
    pair.expect("eager");

    pair.send(&[0; 300]);
    let offer = pair.until(|pair| pair.said.pop_front());
    assert!(offer.starts_with(&[&TAG.get("our offer, before its key")[..], b"UCTK"].concat()));
    pair.hear(&TAG.get("their clear for a get"));
    pair.hear(&TAG.get("their moved"));
    assert!(matches!(pair.event(), Event::Sent(sent) if sent.result.is_ok()));
}

#[test]
fn it_receives_as_in_its_fixtures() {
    let mut pair = Pair::greeted();
    assert_eq!(pair.receive(&[TAG.get("eager")]), b"hi");
    pair.expect("credit");
    assert_eq!(pair.receive(&[TAG.get("their offer"), TAG.get("data")]), TWELVE);
    pair.expect("our clear");

    let region = pair.peer.domain().region(12, Rights::Read).unwrap();
    region.write(0, TWELVE).unwrap();
    assert_eq!(pair.receive(&[[TAG.get("their offer, before its key"), region.key()].concat()]), TWELVE);
    pair.expect("our clear for a get");
    pair.expect("our moved");
}

#[test]
fn a_newer_version_is_refused_whatever_follows_it() {
    let mut pair = Pair::new();
    pair.hear(b"\0UCTTAG\x03\0");
    assert!(matches!(pair.event(), Event::Failed(_, Error::Unreachable(why)) if why.contains("version")));
}
