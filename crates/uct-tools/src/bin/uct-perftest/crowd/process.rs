//! A process of a job. It sleeps unless its parent or one of its ranks has work for it.

use std::time::Instant;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags};
use uct::{Iface, Settings};

use super::rank::Rank;
use super::{Part, Step, Word, readable};
use crate::command::Options;
use crate::control::{Control, Message, out_of_turn};
use crate::peer;

/// Does what the parent asks until that kills this process, and leaves it to report any failure.
pub(crate) fn serve_parent(options: &Options) -> Result<()> {
    peer::serve_parent(options, |control, settings| {
        let Word::Open(part) = hear(control)? else { return Err(out_of_turn()) };
        let mut ranks = Vec::new();
        if let Err(error) = serve(control, &part, &settings, &mut ranks) {
            control.settle(error);
        }
        // If the ranks ended now, the parent might hear of their loss from a peer before it hears the cause.
        while control.receive(None).is_ok() {}
        Ok(())
    })
}

fn serve<'a>(
    control: &Control,
    part: &'a Part,
    settings: &Settings,
    ranks: &mut Vec<Rank<'a>>,
) -> Result<()> {
    let (spec, mut times, mut addresses) = (&part.spec, Vec::new(), Vec::new());
    for number in part.ranks.clone() {
        let start = Instant::now();
        let iface = uct::open_with(&spec.transport, spec.device.as_deref(), settings)?;
        times.push(start.elapsed());
        addresses.push(iface.address().to_vec());
        ranks.push(Rank::new(iface, number, part));
    }
    say(control, Word::Opened(times))?;
    control.send_frames(&addresses)?;
    let mut hubs = control.receive_frames(part.graph.hubs)?;
    say(control, Word::Ready)?;

    // Nobody progresses before the first step, so that all of the connecting is timed.
    let mut word = hear(control)?;
    loop {
        match word {
            Word::Take(Step::Connect) => {
                for (hub, address) in std::mem::take(&mut hubs).into_iter().enumerate() {
                    ranks.iter_mut().try_for_each(|rank| rank.connect(hub, &address))?;
                }
            }
            Word::Take(Step::Exchange(count)) => {
                ranks.iter_mut().try_for_each(|rank| rank.exchange(count))?
            }
            _ => return Err(out_of_turn()),
        }
        work(control, ranks)?;
        word = hear(control)?;
    }
}

/// Reports when all `ranks` have taken their step, and serves their peers until the parent speaks.
fn work(control: &Control, ranks: &mut [Rank<'_>]) -> Result<()> {
    let (mut due, mut has_reported) = (Vec::from_iter(0..ranks.len()), false);
    // The control connection comes after the ranks.
    while due.last() != Some(&ranks.len()) {
        due.into_iter().try_for_each(|index| ranks[index].work())?;
        if !has_reported && ranks.iter().all(Rank::is_done) {
            let carrier = ranks[0].carrier();
            say(control, Word::Taken(carrier.transport.to_owned(), carrier.device.clone()))?;
            has_reported = true;
        }
        let fds = ranks.iter().map(|rank| PollFd::new(rank, PollFlags::IN));
        due = readable(fds.chain([PollFd::new(control, PollFlags::IN)]).collect(), None)?;
    }
    Ok(())
}

fn say(control: &Control, word: Word) -> Result<()> {
    control.send(&Message::Crowd(word))
}

fn hear(control: &Control) -> Result<Word> {
    match control.receive(None)? {
        Message::Crowd(word) => Ok(word),
        _ => Err(out_of_turn()),
    }
}
