//! Two connected processes that run the same code.

use std::ops::{Deref, DerefMut};

use uct_core::{Domain, Ep, Features, Iface, Region, Rights, Rkey, Settings, Tx};

use super::Node;
use crate::{Channel, Test};

/// One of the two processes of [`Test::pair`]. It derefs to its node.
#[derive(Debug)]
pub struct Side<'a> {
    /// Its iface.
    pub node: Node,
    /// Whether it does the first side's part of the case. A process that is its own peer does both parts.
    pub first: bool,
    /// Whether it does the second side's part.
    pub second: bool,
    channel: Option<&'a Channel>,
}

impl Test {
    /// Runs `body` in two processes, with the endpoint between them. If the transport reaches no other
    /// process, it runs once, on an endpoint to itself. This is a [role](Self::role), and a case's last.
    ///
    /// Every message and completion must have been taken from the log by the end.
    pub fn pair(&self, body: impl Fn(&mut Side<'_>, Ep)) {
        self.pair_with(&self.subject.settings, body);
    }

    /// The same, with other settings than the subject's.
    pub fn pair_with(&self, settings: &Settings, body: impl Fn(&mut Side<'_>, Ep)) {
        let play = |mut side: Side<'_>, ep| {
            body(&mut side, ep);
            side.barrier();
            side.poll();
            assert_eq!(side.log.messages.len(), 0, "messages came that nobody sent");
            assert_eq!(side.log.completions.len(), 0, "completions came that were not due");
            side.barrier_without_progress();
        };
        let second = self.role(|parent| {
            let mut node = self.node_with(settings);
            let ep = node.join(parent);
            play(Side { node, first: false, second: true, channel: Some(parent) }, ep);
        });
        let mut node = self.node_with(settings);
        if node.attributes().features.contains(Features::INTER_PROCESS) {
            let peer = second.spawn();
            let ep = node.invite(&peer);
            play(Side { node, first: true, second: false, channel: Some(&peer) }, ep);
            peer.join();
        } else {
            let address = node.address().to_vec();
            let ep = node.dial(&address).unwrap();
            play(Side { node, first: true, second: true, channel: None }, ep);
        }
    }
}

impl<'a> Side<'a> {
    /// The channel to the other side, in a case that [needs](Test::needs) another process.
    pub fn channel(&self) -> &'a Channel {
        self.channel.expect("the case needs `INTER_PROCESS`")
    }

    /// Swaps notes with the other side, and progresses meanwhile.
    #[track_caller]
    pub fn exchange(&mut self, note: &[u8]) -> Vec<u8> {
        let Some(channel) = self.channel else { return note.to_vec() };
        channel.send(note);
        self.node.hear(channel)
    }

    /// The same, for a number.
    #[track_caller]
    pub fn exchange_number(&mut self, number: u64) -> u64 {
        u64::from_ne_bytes(self.exchange(&number.to_ne_bytes()).try_into().expect("the note is a number"))
    }

    /// Swaps addresses with the other side.
    #[track_caller]
    pub fn other_address(&mut self) -> Vec<u8> {
        let address = self.address().to_vec();
        self.exchange(&address)
    }

    /// Progresses until the other side has come as far, but over nothing that it sends afterwards.
    #[track_caller]
    pub fn barrier(&mut self) {
        self.exchange(&[]);
        self.barrier_without_progress();
    }

    /// Waits until the other side has come as far, and leaves the iface alone.
    #[track_caller]
    pub fn barrier_without_progress(&self) {
        if let Some(channel) = self.channel {
            channel.signal();
            channel.recv();
        }
    }

    /// Offers `region` to the other side, and imports the one that it offers.
    #[track_caller]
    pub fn share(&mut self, ep: Ep, region: &Region) -> Rkey {
        let key = self.exchange(&region.key());
        let rkey = self.imported(ep, &key).unwrap();
        self.barrier();
        rkey
    }

    /// Shares a new region that holds `bytes`.
    #[track_caller]
    pub(crate) fn share_new(&mut self, ep: Ep, memory: Memory, bytes: &[u8]) -> (Region, Rkey) {
        let region = memory.region(&**self.domain(), bytes.len(), Rights::ReadWrite);
        region.write(0, bytes).unwrap();
        let rkey = self.share(ep, &region);
        (region, rkey)
    }
}

impl Deref for Side<'_> {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl DerefMut for Side<'_> {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.node
    }
}

/// Where a region's memory comes from, which decides how a transport reaches it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Memory {
    Domain,
    Private,
    Registered,
}

impl Memory {
    pub(crate) const ALL: [Self; 3] = [Self::Domain, Self::Private, Self::Registered];

    #[track_caller]
    pub(crate) fn region(self, domain: &dyn Domain, len: usize, rights: Rights) -> Region {
        match self {
            Self::Domain => domain.region(len, rights).unwrap(),
            Self::Private => Region::new(vec![0; len], rights),
            Self::Registered => {
                let region = Self::Private.region(domain, len, rights);
                domain.register(&region).unwrap();
                region
            }
        }
    }
}
