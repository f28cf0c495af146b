//! The memory of messages that wait for a receive.

use std::time::Duration;

use uct::{Ep, Error, Iface, Tx};
use uct_conformance::pattern;
use uct_tag::{Event, Filter};

use crate::lab::{Lab, Side, source};

const LEN: usize = 4000;

/// A client in this process, and its endpoint to the server.
struct Client {
    side: Side,
    ep: Ep,
}

impl Client {
    fn new(lab: &Lab<'_>, server: &Side) -> Self {
        let mut side = lab.open(&[]);
        Self { ep: side.connect(server.address()).unwrap(), side }
    }

    /// Sends until the server gives no more credit, or `most` have left. Returns their number.
    fn flood(&mut self, server: &mut Side, tag: u64, most: usize) -> usize {
        let sends = |_: &usize| {
            let request = self.side.post_send(self.ep, tag, source(tag, LEN)).unwrap();
            let has_left = (0..200).any(|round| {
                server.progress();
                std::thread::sleep(Duration::from_millis((round > 10).into()));
                request.test(&mut *self.side)
            });
            match has_left {
                true => request.wait(&mut *self.side).result.is_ok(),
                false => request.cancel(&mut *self.side).is_err(),
            }
        };
        (0..most).take_while(sends).count()
    }
}

pub(crate) fn one_peer_may_use_the_whole_budget_and_others_keep_their_reserve(lab: &Lab<'_>) {
    let mut server = lab.open(&[("UCT_TAG_BUDGET", "4M")]);
    let (mut greedy, mut modest) = (Client::new(lab, &server), Client::new(lab, &server));
    let waiting = greedy.flood(&mut server, 1, 5000);
    assert!((4 << 20) * 9 / 10 < waiting * LEN && waiting * LEN <= (4 << 20) + (32 << 10), "{waiting}");
    for _ in 0..50 {
        assert_eq!(modest.flood(&mut server, 2, 3), 3);
        (0..3).for_each(|_| assert!(server.recv_vec(Filter::tag(2)).unwrap().1 == pattern(2, LEN)));
    }
    (0..waiting).for_each(|_| assert!(server.recv_vec(Filter::ANY).unwrap().1 == pattern(1, LEN)));
    assert_eq!(greedy.flood(&mut server, 1, 500), 500);
}

pub(crate) fn what_departed_peers_left_stays_and_at_last_keeps_new_ones_out(lab: &Lab<'_>) {
    let (mut server, mut left) = (lab.open(&[("UCT_TAG_BUDGET", "1M")]), 0);
    let refusal = (0..100).find_map(|_| {
        let mut client = Client::new(lab, &server);
        left += client.flood(&mut server, 1, 100);
        client.side.glance();
        let failure = |event: &Event| if let Event::Failed(_, why) = event { Some(*why) } else { None };
        client.side.seen.iter().find_map(failure).or_else(|| {
            drop(client);
            server.take(|event| matches!(event, Event::Closed(_) | Event::Failed(..)));
            None
        })
    });
    assert!(
        matches!(refusal, Some(Error::Unreachable(why)) if why.contains("UCT_TAG_BUDGET")),
        "{refusal:?}"
    );
    assert!(left * LEN <= (1 << 20) + (64 << 10));
    (0..left).for_each(|_| assert!(server.recv_vec(Filter::ANY).unwrap().1 == pattern(1, LEN)));
    assert_eq!(
        (server.probe(Filter::ANY), Client::new(lab, &server).flood(&mut server, 1, 100)),
        (None, 100)
    );
}

pub(crate) fn memory_goes_back_when_its_messages_are_received(lab: &Lab<'_>) {
    let resident = || {
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
    };
    let mut server = lab.open(&[]);
    let (mut client, before) = (Client::new(lab, &server), resident());
    assert_eq!(client.flood(&mut server, 1, 12_000), 12_000);
    server.glance();
    assert!(resident() > before + (40 << 20));
    (0..12_000).for_each(|_| _ = server.recv_blocking(Filter::ANY, &mut [0; LEN]).unwrap());
    assert!(resident() < before + (16 << 20), "{before} bytes became {}", resident());
}

pub(crate) fn active_messages_that_nobody_polls_are_bounded_and_none_is_lost(lab: &Lab<'_>) {
    let mut server = lab.open(&[("UCT_TAG_BUDGET", "1M")]);
    let Client { mut side, ep } = Client::new(lab, &server);
    let (mut sent, mut refusals) = (0, 0);
    while refusals < 200 {
        assert!(sent * LEN < 64 << 20, "the server never pushes back");
        match side.am_short(ep, 1, &pattern(sent as u64, LEN)) {
            Ok(()) => (sent, refusals) = (sent + 1, 0),
            Err(_) => (refusals, ()) = (refusals + 1, side.step()),
        }
        server.progress();
    }
    for number in 0..sent {
        side.progress();
        let message = server.take(|event| matches!(event, Event::Message(_)));
        assert!(matches!(message, Event::Message(message) if message.payload == pattern(number as u64, LEN)));
    }
}

/// At a cost that grew with the square of their number, these would not finish.
pub(crate) fn many_messages_are_found_under_many_masks(lab: &Lab<'_>) {
    const COUNT: u64 = 200_000;
    let mut side = lab.open(&[]);
    let address = side.address().to_vec();
    let ep = side.dial(&address);
    (0..COUNT).for_each(|tag| side.send_blocking(ep, tag, &[]).unwrap());
    side.await_probe(Filter::tag(COUNT - 1));
    for tag in (0..COUNT).rev() {
        let filter = Filter::masked(tag, u64::MAX >> (tag % 12));
        assert_eq!(side.recv_blocking(filter, &mut []).unwrap().tag, tag);
    }
}
