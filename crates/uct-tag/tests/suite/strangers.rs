//! Peers that do not keep to the protocol. A plain iface plays them.

use uct::{AnyIface, Ep, Error, Iface, Region, Result, Rights, Rkey, Tx};
use uct_conformance::pattern;
use uct_tag::{Event, Filter};

use crate::lab::{Lab, Side, assert_holds, sink, source};

const HELLO: u8 = 0;
const EAGER: u8 = 1;
const OFFER: u8 = 2;
const CLEAR: u8 = 3;
const DATA: u8 = 4;
const MOVED: u8 = 5;
const VERSION: u64 = u64::from_le_bytes(*b"UCTTAG\x02\0");

/// A message: its id and its words.
type Words = (u8, &'static [u64]);

struct Rogue {
    iface: AnyIface,
    ep: Ep,
    /// The keys that came at the ends of messages.
    keys: Vec<Vec<u8>>,
}

impl Rogue {
    fn new(lab: &Lab<'_>, victim: &Side) -> Self {
        let mut iface = uct::open_with(lab.transport, None, &lab.settings(&[])).unwrap();
        Self { ep: iface.connect(victim.iface().address()).unwrap(), iface, keys: Vec::new() }
    }

    fn step(&mut self, victim: &mut Side) {
        self.iface.progress(|_, event| {
            if let uct::Event::Message(message) = event {
                let bytes = message.payload.to_vec();
                self.keys
                    .extend(bytes.windows(4).position(|it| it == b"UCTK").map(|at| bytes[at..].to_vec()));
            }
        });
        let event = victim.poll();
        victim.seen.extend(event);
    }

    fn say(&mut self, victim: &mut Side, id: u8, words: &[u64]) {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.retry(victim, |iface, ep| iface.am_short(ep, id, &bytes)).ok();
    }

    fn retry<T>(
        &mut self,
        victim: &mut Side,
        mut call: impl FnMut(&mut AnyIface, Ep) -> Result<T>,
    ) -> Result<T> {
        loop {
            match call(&mut self.iface, self.ep) {
                Err(Error::WouldBlock) => self.step(victim),
                result => return result,
            }
        }
    }

    /// Imports the next key that comes.
    fn import(&mut self, victim: &mut Side) -> Rkey {
        while self.keys.is_empty() {
            self.step(victim);
        }
        let key = self.keys.remove(0);
        self.retry(victim, |iface, ep| iface.import(ep, &key)).unwrap()
    }

    /// The victim's endpoint.
    fn greet(&mut self, victim: &mut Side) -> Ep {
        self.say(victim, HELLO, &[VERSION, 1 << 20, 100]);
        self.until(victim, |event| if let Event::Connected(ep) = event { Some(ep) } else { None })
    }

    fn until<T>(&mut self, victim: &mut Side, mut pick: impl FnMut(Event) -> Option<T>) -> T {
        loop {
            if let Some(picked) = victim.seen.drain(..).filter_map(&mut pick).last() {
                return picked;
            }
            self.step(victim);
        }
    }
}

pub(crate) fn a_peer_that_breaks_the_protocol_fails_alone(lab: &Lab<'_>) {
    let mut side = lab.open(&[("UCT_TAG_MAX_HEADERS", "2"), ("UCT_TAG_EAGER_CREDIT", "200")]);
    let address = side.iface().address().to_vec();
    let own = side.dial(&address);
    side.glance();
    side.seen.clear();
    let offer: Words = (OFFER, &[9, 5, 0]);
    let breaches: [(bool, &[Words], &str); 9] = [
        (false, &[(HELLO, &[VERSION + (1 << 48), 1, 1])], "another version"),
        (false, &[(EAGER, &[9])], "no tagged message"),
        (true, &[(200, &[])], "no tagged message"),
        (true, &[(EAGER, &[])], "too short"),
        (true, &[(EAGER, &[9; 40])], "more than its credit"),
        (true, &[offer, offer, offer], "more than its credit"),
        (true, &[(CLEAR, &[0, 0, 0, 8])], "not asked"),
        (true, &[(DATA, &[0])], "not asked"),
        (true, &[(MOVED, &[0, 1])], "not asked"),
    ];
    for (greets, messages, reason) in breaches {
        let mut rogue = Rogue::new(lab, &side);
        if greets {
            rogue.greet(&mut side);
        }
        messages.iter().for_each(|(id, words)| rogue.say(&mut side, *id, words));
        let why =
            rogue.until(&mut side, |event| if let Event::Failed(_, why) = event { Some(why) } else { None });
        assert!(why.to_string().contains(reason), "{messages:?}: {why}");
        side.send_whole(own, 1, source(1, 8));
        assert_holds(side.recv_whole(Filter::tag(1), sink(8)), 1, 8);
    }
}

pub(crate) fn random_messages_harm_nothing(lab: &Lab<'_>) {
    const NUMBERS: [u64; 8] = [0, 0, 0, 1, 2, 150, 300, u64::MAX];
    let mut side = lab.open(&[("UCT_TAG_RMA_FROM", "200"), ("UCT_TAG_EAGER_MAX", "8")]);
    for seed in 0..400 {
        let mut rogue = Rogue::new(lab, &side);
        let ep = rogue.greet(&mut side);
        for token in 0..2 {
            let _ = side.post(ep, 0, source(0, 300), token);
            let _ = side.recv(Filter::ANY.from(ep), sink(300), token).unwrap();
        }
        for random in pattern(seed, 64).chunks(8) {
            let words: Vec<_> = random[2..].iter().map(|&byte| NUMBERS[usize::from(byte >> 5)]).collect();
            rogue.say(&mut side, 1 + random[0] % 6, &words[..[1, 3, 4, 6][usize::from(random[1] >> 6)]]);
            rogue.step(&mut side);
        }
        drop(rogue);
        // Each operation ends once, and so does the endpoint.
        (0..2).for_each(|token| _ = side.sent(token));
        for token in 0..2 {
            assert_eq!(side.received(token).local.into_buffer().unwrap().len(), 300);
        }
        let _ = side.ended(ep);
        side.discard(ep);
        assert!(side.seen.drain(..).all(|event| matches!(event, Event::Writable(_))), "seed {seed}");
    }
}

pub(crate) fn a_peer_that_never_reads_gets_no_new_credit(lab: &Lab<'_>) {
    let mut side = lab.open(&[("UCT_TAG_EAGER_CREDIT", "200"), ("UCT_RING_MAX", "256k")]);
    let mut rogue = Rogue::new(lab, &side);
    let ep = rogue.greet(&mut side);
    rogue.iface.pause(rogue.ep).unwrap();
    // Each message earns an answer with credit, until the ring for those is full.
    let is_cut_off = (0..100_000).any(|_| {
        rogue.say(&mut side, EAGER, &[9]);
        side.recv_blocking(Filter::ANY.from(ep), &mut []).is_err()
    });
    assert!(is_cut_off && side.ended(ep).unwrap_err().to_string().contains("more than its credit"));
}

pub(crate) fn a_peer_is_given_only_the_bytes_of_its_message(lab: &Lab<'_>) {
    const LEN: usize = 20_000;
    let mut side = lab.open(&[("UCT_TAG_RMA_FROM", "16k")]);
    let mut rogue = Rogue::new(lab, &side);
    let ep = rogue.greet(&mut side);
    let region = side.iface().domain().region(1 << 20, Rights::ReadWrite).unwrap();
    let _ = side.post(ep, 0, region.span(4096, LEN).unwrap(), 0);
    let source = rogue.import(&mut side);
    assert_eq!(
        (source.region_len(), rogue.iface.put_short(source, 0, b"x")),
        (LEN as u64, Err(Error::Denied))
    );

    // Only here does a sender write to the sink.
    if lab.transport == "cma" {
        let _ = side.recv(Filter::ANY, sink(1 << 20), 0).unwrap();
        let ours = Region::new(vec![0; LEN], Rights::Read);
        let offer = [[0, LEN as u64, 0].map(u64::to_le_bytes).as_flattened(), &ours.key()].concat();
        rogue.iface.am_short(rogue.ep, OFFER, &offer).unwrap();
        let sink = rogue.import(&mut side);
        assert!(sink.region_len() <= LEN as u64);
        assert_eq!(rogue.iface.get_short(sink, 0, &mut [0], 0), Err(Error::Denied));
    }
}
