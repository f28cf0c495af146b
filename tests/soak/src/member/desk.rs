//! A member's two ifaces, and what their events have brought that no conversation has taken yet.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use uct::{AnyIface, Ep, Error, Event, Iface, Local, Token};
use uct_tag::Tagged;

use super::Failure;

/// What is known of an endpoint.
#[derive(Default)]
pub(super) struct Line {
    /// Counts the events after which a refused call may be tried again.
    pub(super) wakes: u64,
    /// By message id.
    pub(super) messages: [VecDeque<Vec<u8>>; 2],
    pub(super) end: Option<Error>,
}

/// The bytes in a finished operation's memory, or those that it fetched.
pub(super) type Outcome = Result<Vec<u8>, Failure>;

pub(super) struct Desk {
    pub(super) plain: AnyIface,
    pub(super) tagged: Tagged<AnyIface>,
    pub(super) lines: HashMap<Ep, Line>,
    pub(super) outcomes: HashMap<Token, Outcome>,
    pub(super) last_token: Token,
    /// The longest that a call has waited.
    pub(super) stall: Duration,
}

pub(super) fn bytes_of(local: Local) -> Vec<u8> {
    local.into_buffer().expect("every call is given a buffer").to_vec()
}

/// A buffer keeps its length, so the envelope tells how much of it the message filled.
pub(super) fn received(done: uct_tag::Received) -> Outcome {
    let mut bytes = bytes_of(done.local);
    bytes.truncate(done.result?.len);
    Ok(bytes)
}

impl Desk {
    pub(super) fn new(plain: AnyIface, tagged: Tagged<AnyIface>) -> Self {
        Self {
            plain,
            tagged,
            lines: HashMap::new(),
            outcomes: HashMap::new(),
            last_token: 0,
            stall: Duration::ZERO,
        }
    }

    pub(super) fn line(&mut self, ep: Ep) -> &mut Line {
        self.lines.entry(ep).or_default()
    }

    pub(super) fn progress(&mut self) {
        let Self { plain, tagged, lines, outcomes, .. } = self;
        let mut finish = |token, outcome| {
            assert!(outcomes.insert(token, outcome).is_none(), "an operation completed twice");
        };
        plain.progress(|_, event| match event {
            Event::Message(it) => {
                open_line(lines, it.ep).messages[it.id as usize].push_back(it.payload.to_vec())
            }
            Event::Completed(done) => {
                let fetched = done.payload.map(|it| it.to_vec());
                let value = done.value.map(|it| it.to_ne_bytes().to_vec());
                let bytes = done.local.map(bytes_of).or(fetched).or(value).unwrap_or_default();
                finish(done.token, done.result.map(|()| bytes).map_err(Into::into));
            }
            Event::Connected(ep) | Event::Writable(ep) => open_line(lines, ep).wakes += 1,
            Event::Failed(ep, why) => open_line(lines, ep).end = Some(why),
            Event::Closed(ep) => open_line(lines, ep).end = Some(Error::Closed),
            other => panic!("nothing should raise {other:?}"),
        });
        while let Some(event) = tagged.poll() {
            use uct_tag::Event::{Connected, Failed, Received, Sent, Writable};
            match event {
                Sent(done) => {
                    finish(done.token, done.result.map(|()| bytes_of(done.local)).map_err(Into::into))
                }
                Received(done) => finish(done.token, received(done)),
                Connected(ep) | Writable(ep) => open_line(lines, ep).wakes += 1,
                Failed(ep, why) => open_line(lines, ep).end = Some(why),
                other => panic!("nothing should raise {other:?}"),
            }
        }
    }

    /// Frees what is kept for the endpoints that have ended and that nobody `needs`.
    pub(super) fn sweep(&mut self, needs: impl Fn(Ep) -> bool) {
        for (ep, _) in self.lines.extract_if(|&ep, line| line.end.is_some() && !needs(ep)) {
            self.tagged.discard(ep);
        }
    }
}

fn open_line(lines: &mut HashMap<Ep, Line>, ep: Ep) -> &mut Line {
    let line = lines.entry(ep).or_default();
    assert!(line.end.is_none(), "an event came after the endpoint's failure");
    line
}
