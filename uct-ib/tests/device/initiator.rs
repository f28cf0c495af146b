//! The process under test, and a target process that reports what reached its region.
//!
//! The target progresses only when told to, so a transfer that finishes otherwise was done by the device.

use std::time::Duration;

use uct_conformance::{Channel, Peer, Role, Test};
use uct_core::{Iface, IfaceExt, Rights, Rkey, Settings, Transport, Tx};
use uct_ib::Rc;

/// The first byte of a note to the target.
mod order {
    pub(super) const REPORT: u8 = 0;
    pub(super) const FILL: u8 = 1;
    pub(super) const PROGRESS: u8 = 2;
    pub(super) const READ: u8 = 3;
    pub(super) const QUIT: u8 = 4;
}

/// The role of a target with a region of `len` bytes.
pub(crate) fn target(t: &Test, len: usize) -> Role {
    t.role(|parent| serve(t, parent, len))
}

fn serve(t: &Test, parent: &Channel, len: usize) {
    let mut node = t.node();
    let region = node.domain().region(len, Rights::ReadWrite).unwrap();
    parent.send(node.address());
    parent.send(&region.key());
    let ep = node.until(|log| log.connected.pop_front());
    let mut note = node.hear(parent);
    loop {
        match note[..] {
            [order::REPORT, ref len @ ..] => {
                let mut bytes = vec![0; usize::from_ne_bytes(len.try_into().unwrap())];
                region.read(0, &mut bytes).unwrap();
                parent.send(&runs(bytes));
            }
            [order::FILL, byte] => {
                region.write(0, &vec![byte; len]).unwrap();
                parent.signal();
            }
            [order::PROGRESS] => {
                note = node.hear(parent);
                continue;
            }
            [order::READ, ref key @ ..] => {
                let (rkey, mut bytes) = (node.imported(ep, key).unwrap(), vec![0; len]);
                node.get_blocking(rkey, 0, &mut bytes, |_, _| {}).unwrap();
                node.release(rkey).unwrap();
                node.flushed(ep).unwrap();
                parent.send(&runs(bytes));
            }
            _ => return,
        }
        note = parent.recv();
    }
}

/// The value of each of the first few runs of equal bytes.
pub(crate) fn runs(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    bytes.as_ref().chunk_by(u8::eq).map(|run| run[0]).take(8).collect()
}

/// An iface that has imported a target's region.
pub(crate) struct Initiator {
    pub(crate) iface: Rc,
    pub(crate) rkey: Rkey,
    pub(crate) target: Target,
}

/// It is asked to end, since a process that has given up root cannot kill it.
pub(crate) struct Target(pub(crate) Peer);

impl Drop for Target {
    fn drop(&mut self) {
        self.0.send(&[order::QUIT]);
    }
}

impl Initiator {
    /// Declares and starts a target with a region of `len` bytes, and connects to it.
    pub(crate) fn start(t: &Test, len: usize) -> Self {
        Self::connect(Target(target(t, len).spawn()), None, &Settings::default())
    }

    pub(crate) fn connect(target: Target, device: Option<&str>, settings: &Settings) -> Self {
        let mut iface = Rc::open(device, settings).unwrap();
        let ep = iface.connect(&target.0.recv()).unwrap();
        let rkey = iface.import_blocking(ep, &target.0.recv(), |_, _| {}).unwrap();
        let initiator = Self { iface, rkey, target };
        // The target has stopped progressing once it has answered.
        assert_eq!(initiator.arrived(1), [0]);
        initiator
    }

    /// The [`runs`] in the first `len` bytes of the region.
    pub(crate) fn arrived(&self, len: usize) -> Vec<u8> {
        self.target.0.send(&[&[order::REPORT][..], &len.to_ne_bytes()].concat());
        self.target.0.recv()
    }

    /// Puts `bytes`, and returns what [`arrived`](Self::arrived).
    pub(crate) fn put(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.iface.put_blocking(self.rkey, 0, bytes, |_, _| {}).unwrap();
        self.arrived(bytes.len())
    }

    /// Fills `bytes` with `value`, puts them, and checks that they arrive.
    #[track_caller]
    pub(crate) fn check_put(&mut self, bytes: &mut [u8], value: u8) {
        bytes.fill(value);
        assert_eq!(self.put(bytes), [value]);
    }

    /// Has the region filled with `value`, gets it into `sink`, and checks that it arrives.
    #[track_caller]
    pub(crate) fn check_get(&mut self, sink: &mut [u8], value: u8) {
        self.target.0.send(&[order::FILL, value]);
        self.target.0.recv();
        self.iface.get_blocking(self.rkey, 0, sink, |_, _| {}).unwrap();
        assert_eq!(runs(sink), [value]);
    }

    /// Lets the target progress until it is next asked something, as a transfer through the queue needs.
    pub(crate) fn let_target_progress(&self) {
        self.target.0.send(&[order::PROGRESS]);
    }
}

impl Target {
    /// Has it get as many bytes as its own region has from the one with `key`, and returns their [`runs`].
    pub(crate) fn read(&self, iface: &mut Rc, key: &[u8]) -> Vec<u8> {
        self.0.send(&[&[order::READ], key].concat());
        while !self.0.has_note() {
            if iface.progress(|_, _| {}) == 0 {
                iface.wait(Some(Duration::from_millis(10))).unwrap();
            }
        }
        self.0.recv()
    }
}
