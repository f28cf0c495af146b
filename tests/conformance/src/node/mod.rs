//! An iface with calls that wait.
//!
//! They wait as an application would, by sleeping on the fd, so a lost wake-up fails whichever case meets it.

mod calls;
mod log;
mod side;
mod ways;

use std::ops::{Deref, DerefMut};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

pub use log::{Done, Log, Received};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
pub(crate) use side::Memory;
pub use side::Side;
use uct_core::transport::Engine;
use uct_core::{Event, Iface, Message, Sender, Token};
pub(crate) use ways::Way;

use crate::{Channel, scaled};

/// The longest sleep for something that is due.
const PATIENCE: Duration = Duration::from_secs(30);

/// An iface, to which it derefs, and the log of its events. Its calls panic where the contract is broken.
#[derive(Debug)]
pub struct Node {
    /// The iface.
    pub iface: Engine,
    /// Its events.
    pub log: Log,
    last_token: Token,
}

impl Node {
    /// Takes over `iface`, which has no endpoints yet.
    pub fn new(iface: Engine) -> Self {
        Self { iface, log: Log::default(), last_token: 0 }
    }

    /// A token that was not used before.
    pub fn token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    /// Progresses once.
    pub fn poll(&mut self) -> usize {
        self.iface.progress(|_, event| self.log.record(event))
    }

    /// Progresses once, and hands messages to `on` in place of the log.
    pub fn poll_with(&mut self, mut on: impl FnMut(&mut Sender<'_>, Message<'_>)) -> usize {
        self.iface.progress(|tx, event| match event {
            Event::Message(message) => {
                self.log.check(&event);
                on(tx, message);
            }
            event => self.log.record(event),
        })
    }

    /// Sleeps until there may be work, which must come.
    #[track_caller]
    pub fn sleep(&mut self) {
        if !self.iface.wait(Some(scaled(PATIENCE))).unwrap() {
            let ended: Vec<_> = self.log.ended.values().take(8).copied().collect();
            let verdict = if self.poll() > 0 { "a wake-up was lost" } else { "nothing came" };
            panic!("{verdict} in {:?}; endpoints have ended with {ended:?}", scaled(PATIENCE));
        }
    }

    /// Progresses and sleeps until `find` finds something in the log.
    #[track_caller]
    pub fn until<T>(&mut self, mut find: impl FnMut(&mut Log) -> Option<T>) -> T {
        loop {
            match find(&mut self.log) {
                Some(found) => return found,
                None if self.poll() == 0 => self.sleep(),
                None => {}
            }
        }
    }

    /// Hands the next `count` messages to `on` inside `progress`. None may be in the log already.
    #[track_caller]
    pub fn handle(&mut self, count: u64, mut on: impl FnMut(&mut Sender<'_>, Message<'_>)) {
        assert!(self.log.messages.is_empty(), "messages came before their handler");
        let mut handled = 0;
        while handled < count {
            let work = self.poll_with(|tx, message| {
                handled += 1;
                on(tx, message);
            });
            if work == 0 {
                self.sleep();
            }
        }
        assert_eq!(handled, count, "more messages came than were sent");
    }

    /// Progresses and sleeps for `time`.
    pub fn linger(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            if self.poll() == 0 {
                self.iface.wait(Some(left)).unwrap();
            }
        }
    }

    /// Progresses and sleeps until a note comes over `channel`, and returns it.
    #[track_caller]
    pub fn hear(&mut self, channel: &Channel) -> Vec<u8> {
        self.await_note(channel);
        channel.recv()
    }

    /// The same, for a number.
    #[track_caller]
    pub fn hear_number(&mut self, channel: &Channel) -> u64 {
        self.await_note(channel);
        channel.recv_number()
    }

    fn await_note(&mut self, channel: &Channel) {
        while !channel.has_note() {
            if self.poll() == 0 && self.arm() {
                let mut fds =
                    [channel.as_fd(), self.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
                retry_on_intr(|| poll(&mut fds, None)).unwrap();
            }
        }
    }
}

impl Deref for Node {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.iface
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.iface
    }
}
