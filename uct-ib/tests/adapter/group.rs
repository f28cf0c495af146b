//! Ifaces on the double, which one thread drives.

use std::time::{Duration, Instant};

use uct_conformance::{Log, scaled};
use uct_core::settings::{Entry, LINGER, NET_DEVICES};
use uct_core::{Buffer, Ep, Error, Iface, Result, Rkey, Settings, Transport, Tx};
use uct_ib::Rc;

use crate::double::{self, Model};

pub(crate) fn settings(vars: &[(&str, &str)]) -> Settings {
    let schema = [Rc::settings(), &[&LINGER]].concat();
    let (settings, unknown) = Settings::from_vars(&schema, vars.iter().copied()).unwrap();
    assert!(unknown.is_empty(), "{unknown:?}");
    NET_DEVICES.apply(settings, "lo").unwrap()
}

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) ifaces: Vec<Rc>,
    pub(crate) logs: Vec<Log>,
}

/// A connection between the first iface, the hub, and another.
#[derive(Clone, Copy)]
pub(crate) struct Spoke {
    pub(crate) index: usize,
    /// The endpoint of that other iface.
    pub(crate) ep: Ep,
    /// The hub's endpoint and queue pair.
    pub(crate) hub_ep: Ep,
    pub(crate) hub_qp: u32,
}

impl Group {
    /// A hub with these settings.
    pub(crate) fn on(model: Model, vars: &[(&str, &str)]) -> Self {
        double::install(model);
        let mut group = Self::default();
        group.open(vars);
        group
    }

    pub(crate) fn open(&mut self, vars: &[(&str, &str)]) -> usize {
        self.ifaces.push(Rc::open(None, &settings(vars)).unwrap());
        self.logs.push(Log::default());
        self.ifaces.len() - 1
    }

    pub(crate) fn hub(&mut self) -> &mut Rc {
        &mut self.ifaces[0]
    }

    pub(crate) fn poll(&mut self, index: usize) -> usize {
        self.ifaces[index].progress(|_, event| self.logs[index].record(event))
    }

    #[track_caller]
    pub(crate) fn until<T>(&mut self, mut find: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + scaled(Duration::from_secs(10));
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "it did not come: {:?}", self.logs);
            (0..self.ifaces.len()).for_each(|index| _ = self.poll(index));
        }
    }

    #[track_caller]
    pub(crate) fn retry<T>(&mut self, index: usize, mut call: impl FnMut(&mut Rc) -> Result<T>) -> T {
        self.until(|group| match call(&mut group.ifaces[index]) {
            Err(Error::WouldBlock) => None,
            result => Some(result),
        })
        .unwrap()
    }

    /// Progresses until nothing is on its way between queue pairs.
    pub(crate) fn settle(&mut self) {
        while (0..self.ifaces.len()).map(|index| self.poll(index)).sum::<usize>() > 0 {}
    }

    /// Connects an iface to the hub.
    #[track_caller]
    pub(crate) fn dial(&mut self, index: usize) -> Result<Spoke> {
        let address = self.hub().address().to_vec();
        let ep = self.ifaces[index].connect(&address)?;
        self.until(|group| {
            let log = &mut group.logs[index];
            log.connected.pop_front().map(|_| Ok(())).or(log.ended.get(&ep).copied())
        })?;
        let hub_ep = self.until(|group| group.logs[0].connected.pop_front());
        // The side that answers makes its queue pair first.
        let hub_qp = double::queue_pairs().into_iter().nth_back(1).unwrap();
        Ok(Spoke { index, ep, hub_ep, hub_qp })
    }

    #[track_caller]
    pub(crate) fn spoke(&mut self) -> Spoke {
        let index = self.open(&[]);
        self.dial(index).unwrap()
    }

    #[track_caller]
    pub(crate) fn import(&mut self, spoke: Spoke, key: &[u8]) -> Rkey {
        self.retry(spoke.index, |iface| iface.import(spoke.ep, key))
    }

    /// Gets `len` bytes while the hub does not progress.
    #[track_caller]
    pub(crate) fn get_one_sided(&mut self, spoke: Spoke, rkey: Rkey, len: usize) -> Vec<u8> {
        let sink = Buffer::from(vec![0; len]).into();
        let _ = self.ifaces[spoke.index].get_zcopy(rkey, 0, sink, 7).unwrap();
        while self.poll(spoke.index) > 0 {}
        let done = self.logs[spoke.index].completions.remove(&7).expect("the device does it");
        done.result.map(|()| done.local.unwrap().into_buffer().unwrap().to_vec()).unwrap()
    }

    #[track_caller]
    pub(crate) fn end_of(&mut self, index: usize, ep: Ep) -> Result<()> {
        self.until(|group| group.logs[index].ended.get(&ep).copied())
    }

    /// Checks that a message gets to the hub and back.
    #[track_caller]
    pub(crate) fn talk(&mut self, spoke: Spoke) {
        for (from, ep, to) in [(spoke.index, spoke.ep, 0), (0, spoke.hub_ep, spoke.index)] {
            self.retry(from, |iface| iface.am_short(ep, 1, b"hello"));
            assert_eq!(self.until(|group| group.logs[to].messages.pop_front()).bytes, b"hello");
        }
    }
}
