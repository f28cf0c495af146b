//! The manual's table of what needs the peer's `progress` is true.

use std::time::{Duration, Instant};

use uct::tag::{Event, Filter, Tagged};
use uct::{
    AtomicOp, Buffer, Ep, Error, Iface, IfaceExt, Local, Posted, Region, Request, Rights, Rkey, Status,
    Transport, Tx, Worker,
};
use uct_conformance::{Subject, case, scaled};

use crate::{double, settings};

const MANUAL: &str = include_str!("../../docs/messages.md");
/// `UCT_TLS` for each column.
const LANES: [&str; 4] = ["posix", "posix,cma", "rc", "tcp"];
const LONG: usize = 256 << 10;

struct Pair {
    here: Tagged<Worker>,
    peer: Tagged<Worker>,
    ep: Ep,
    back: Ep,
    /// One from the domain and one of private memory.
    regions: [(Region, Rkey); 2],
    list: Option<Request<Local>>,
}

impl Pair {
    fn new(transports: &str) -> Self {
        let open = || Tagged::from(Worker::open(None, &settings(transports, "lo,double0:1")).unwrap());
        let (mut here, mut peer) = (open(), open());
        let (ep, back) = (here.connect(peer.address()).unwrap(), peer.connect(here.address()).unwrap());
        let regions = [
            peer.domain().region(LONG, Rights::ReadWrite).unwrap(),
            Region::new(vec![0_u8; LONG], Rights::ReadWrite),
        ];
        let regions = regions.map(|region| {
            loop {
                match here.import(ep, &region.key()) {
                    Err(Error::WouldBlock) => _ = here.progress() + peer.progress(),
                    rkey => break (region, rkey.unwrap()),
                }
            }
        });
        while here.progress() + peer.progress() > 0 {}
        Self { here, peer, ep, back, regions, list: None }
    }

    /// Starts what a row of the table names, and returns whether that has finished at once.
    fn start(&mut self, row: &str) -> bool {
        let (ep, rkey) = (self.ep, self.regions[usize::from(row.contains("private"))].1);
        let (long, here) = (|| Local::from(Buffer::from(vec![0_u8; LONG])), &mut self.here);
        let is_done = |posted| matches!(posted, Posted::Done(_));
        match row.split(',').next().unwrap() {
            "Sending a short message" => is_done(here.send(ep, 0, Buffer::from(vec![0_u8; 8]), 0).unwrap()),
            "Flushing after short messages" => {
                here.am_short(ep, 0, &[]).unwrap();
                here.flush(ep, 0).unwrap() == Status::Done
            }
            "Sending a long tagged message" => {
                _ = self.peer.recv(Filter::ANY, long(), 0).unwrap();
                is_done(here.send(ep, 0, long(), 0).unwrap())
            }
            "Receiving a long tagged message" => {
                _ = self.peer.send(self.back, 0, long(), 0).unwrap();
                _ = here.recv(Filter::ANY, long(), 0).unwrap();
                false
            }
            "A zero-copy put" => is_done(here.put_zcopy(rkey, 0, long(), 0).unwrap()),
            "A get" => is_done(here.get_zcopy(rkey, 0, long(), 0).unwrap()),
            "A short put and its flush" => {
                here.put_short(rkey, 0, &[1]).unwrap();
                here.flush(ep, 0).unwrap() == Status::Done
            }
            "A list" => {
                let list = here.post_get_list(rkey, &[0..8, 8..LONG as u64], long()).unwrap();
                let is_done = list.test(here);
                self.list = Some(list);
                is_done
            }
            "An atomic" => here.atomic_fetch(rkey, 0, AtomicOp::Add(1_u64), 0).unwrap().is_some(),
            "Closing" => here.close(ep).is_err(),
            _ => panic!("the table has a new row: {row}"),
        }
    }

    fn finishes_within(&mut self, time: Duration, with_peer: bool) -> bool {
        let end = Instant::now() + time;
        while Instant::now() < end {
            if with_peer {
                self.peer.progress();
            }
            if self.list.as_mut().is_some_and(|list| list.test(&mut self.here)) {
                return true;
            }
            if let Some(Event::Sent(..) | Event::Received(..) | Event::Completed(..) | Event::Closed(..)) =
                self.here.poll()
            {
                return true;
            }
        }
        false
    }
}

#[test]
fn an_operation_needs_the_peers_progress_where_the_manual_says_so() {
    case!(Subject::of::<Worker>(), |t| {
        double::install(double::Model::default());
        if Worker::open(None, &settings("cma", "lo")).is_err() {
            t.skip("the kernel denies cma");
        }
        let table = MANUAL.lines().skip_while(|line| !line.starts_with("| Must the peer progress?")).skip(2);
        let rows: Vec<Vec<_>> = table
            .take_while(|line| !line.is_empty())
            .map(|line| line.split('|').skip(1).map(str::trim).collect())
            .collect();
        assert!(rows.len() > 10);
        let (patience, mut wrong) = (scaled(Duration::from_secs(5)), Vec::new());
        for (row, (column, lane)) in
            rows.iter().flat_map(|row| LANES.iter().enumerate().map(move |lane| (row, lane)))
        {
            let (mut pair, is_said_to_need) = (Pair::new(lane), row[column + 1] == "yes");
            let alone = if is_said_to_need { Duration::from_millis(15) } else { patience };
            let needs = !(pair.start(row[0]) || pair.finishes_within(alone, false));
            assert!(!needs || pair.finishes_within(patience, true), "{} on {lane} never ends", row[0]);
            wrong.extend((needs != is_said_to_need).then_some((row[0], lane)));
        }
        assert_eq!(wrong, []);
    });
}
