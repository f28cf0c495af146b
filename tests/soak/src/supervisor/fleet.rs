//! The members, and the reports that each still owes.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use super::Tally;
use super::process::Process;
use crate::Defect;
use crate::control::{Id, Order, Report, Survey, Traffic};
use crate::member::LOOPBACK;
use crate::netns::{Host, LINKS};
use crate::usage::Usage;

const MEMBERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Debt {
    Addresses,
    ConversationWith(Id),
    DeathOf(Id),
    Usage,
    Survey,
}

pub(super) struct Fleet<'a> {
    transport: &'a str,
    patience: Timespec,
    /// The first member's.
    defect: Option<Defect>,
    members: BTreeMap<Id, Process>,
    next_id: Id,
    owed: BTreeSet<(Id, Debt)>,
    usage: BTreeMap<Id, Usage>,
    surveys: Vec<Survey>,
    pub(super) tally: Tally,
}

impl<'a> Fleet<'a> {
    pub(super) fn new(transport: &'a str, patience: Duration, defect: Option<Defect>) -> Result<Self> {
        let (members, owed, usage, surveys, tally) = Default::default();
        Ok(Self {
            transport,
            patience: patience.try_into()?,
            defect,
            members,
            next_id: 0,
            owed,
            usage,
            surveys,
            tally,
        })
    }

    pub(super) fn ids(&self) -> Vec<Id> {
        self.members.keys().copied().collect()
    }

    /// Starts members on loopback until there are enough.
    pub(super) fn replenish(&mut self) -> Result<()> {
        let first_new = self.next_id;
        while self.members.len() < MEMBERS {
            self.enlist(Process::start(None)?, LOOPBACK.to_owned())?;
        }
        self.introduce(first_new)
    }

    /// Starts a member on each of `hosts`, which have [`LINKS`].
    pub(super) fn populate(&mut self, hosts: &[Host]) -> Result<()> {
        let first_new = self.next_id;
        hosts.iter().try_for_each(|host| self.enlist(Process::start(Some(host))?, LINKS.join(",")))?;
        self.introduce(first_new)
    }

    fn enlist(&mut self, process: Process, devices: String) -> Result<()> {
        let (id, transport, defect) = (self.next_id, self.transport.to_owned(), self.defect.take());
        process.channel.send(&Order::Open { id, transport, devices, defect })?;
        self.members.insert(id, process);
        self.owed.insert((id, Debt::Addresses));
        self.next_id += 1;
        Ok(())
    }

    /// Has both sides of each new pair begin to connect.
    fn introduce(&mut self, first_new: Id) -> Result<()> {
        self.collect(None)?;
        for (member, peer) in self.pairs().into_iter().filter(|&(one, other)| one.max(other) >= first_new) {
            let addresses = self.members[&peer].addresses.clone().expect("they were collected");
            self.members[&member].channel.send(&Order::Connect(peer, addresses))?;
        }
        Ok(())
    }

    fn pairs(&self) -> Vec<(Id, Id)> {
        let ids = || self.members.keys().copied();
        ids()
            .flat_map(|one| ids().filter(move |&other| other != one).map(move |other| (one, other)))
            .collect()
    }

    pub(super) fn converse(&mut self, seed: u64, traffic: Traffic) -> Result<()> {
        self.owed.extend(self.pairs().into_iter().map(|(id, peer)| (id, Debt::ConversationWith(peer))));
        self.members.values().try_for_each(|member| member.channel.send(&Order::Converse { seed, traffic }))
    }

    pub(super) fn measure(&mut self) -> Result<Vec<Usage>> {
        self.ask_all(&Order::Measure, Debt::Usage)?;
        Ok(std::mem::take(&mut self.usage).into_values().collect())
    }

    pub(super) fn survey(&mut self) -> Result<Vec<Survey>> {
        self.ask_all(&Order::Survey, Debt::Survey)?;
        Ok(std::mem::take(&mut self.surveys))
    }

    fn ask_all(&mut self, order: &Order, debt: Debt) -> Result<()> {
        for (&id, member) in &self.members {
            member.channel.send(order)?;
            self.owed.insert((id, debt));
        }
        self.collect(None)
    }

    pub(super) fn signal(&self, id: Id, signal: Signal) -> Result<()> {
        self.members[&id].signal(signal)
    }

    pub(super) fn kill(&mut self, victim: Id) -> Result<()> {
        let mut process = self.members.remove(&victim).expect("a victim is alive");
        process.signal(Signal::KILL)?;
        let status = process.wait()?;
        // It may have met a fault just before.
        while let Some(report) = process.channel.receive()? {
            self.accept(victim, report)?;
        }
        ensure!(status.signal() == Some(Signal::KILL.as_raw()), "process {victim} crashed ({status})");
        self.owed.retain(|&(id, debt)| id != victim && debt != Debt::ConversationWith(victim));
        self.owed.extend(self.members.keys().map(|&id| (id, Debt::DeathOf(victim))));
        self.tally.kills += 1;
        self.tally.segments_left += process.remove_segments()?;
        Ok(())
    }

    /// Waits for every report that does not depend on a `stopped` member.
    pub(super) fn collect(&mut self, stopped: Option<Id>) -> Result<()> {
        let is_excused = |&(id, debt): &(Id, Debt)| {
            stopped.is_some_and(|stopped| id == stopped || debt == Debt::ConversationWith(stopped))
        };
        while !self.owed.iter().all(is_excused) {
            self.hear()?;
        }
        Ok(())
    }

    /// Lets the members work until about `reports` more have come.
    pub(super) fn collect_some(&mut self, reports: usize) -> Result<()> {
        let left = self.owed.len().saturating_sub(reports);
        while self.owed.len() > left {
            self.hear()?;
        }
        Ok(())
    }

    fn hear(&mut self) -> Result<()> {
        let mut fds = Vec::from_iter(self.members.values().map(|it| PollFd::new(&it.channel, PollFlags::IN)));
        ensure!(
            poll(&mut fds, Some(&self.patience))? > 0,
            "a hang: these reports never came: {:?}",
            self.owed
        );
        let ready = self.members.keys().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty());
        for id in Vec::from_iter(ready.map(|(&id, _)| id)) {
            let member = self.members.get_mut(&id).expect("it was polled");
            match member.channel.receive()? {
                Some(report) => self.accept(id, report)?,
                None => bail!("process {id} crashed ({})", member.wait()?),
            }
        }
        Ok(())
    }

    fn accept(&mut self, id: Id, report: Report) -> Result<()> {
        let debt = match report {
            Report::Fault(what) => bail!("process {id}: {what}"),
            Report::CutOff { peer, why } | Report::Lost { peer, why } if self.members.contains_key(&peer) => {
                bail!("a survivor was harmed: process {id} cannot reach process {peer}, which lives: {why}")
            }
            Report::CutOff { .. } => {
                self.tally.cut_off += 1;
                return Ok(());
            }
            Report::Lost { peer, .. } => Debt::DeathOf(peer),
            Report::Finished { peer, bytes } => {
                self.tally.bytes += bytes;
                Debt::ConversationWith(peer)
            }
            Report::Opened(addresses) => {
                self.members.entry(id).and_modify(|member| member.addresses = Some(addresses));
                Debt::Addresses
            }
            Report::Measured(usage) => {
                self.usage.insert(id, usage);
                Debt::Usage
            }
            Report::Surveyed(survey) => {
                self.surveys.push(survey);
                Debt::Survey
            }
        };
        self.owed.remove(&(id, debt));
        Ok(())
    }
}
