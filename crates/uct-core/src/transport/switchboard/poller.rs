//! The one fd of an iface: an epoll set, with a timer in it.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use ucs::os::PrivateFd;

use crate::{Error, Result};

/// What an fd in the set is. The number is an index into the list of that kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Timer,
    Listener(usize),
    Caller(usize),
    Dial(usize),
    Socket(usize),
    Process(usize),
    Device,
}

impl Source {
    fn encode(self) -> EventData {
        let (kind, index) = match self {
            Self::Timer => (0, 0),
            Self::Listener(index) => (1, index),
            Self::Caller(index) => (2, index),
            Self::Dial(index) => (3, index),
            Self::Socket(index) => (4, index),
            Self::Process(index) => (5, index),
            Self::Device => (6, 0),
        };
        EventData::new_u64((index as u64) << 8 | kind)
    }

    fn decode(data: EventData) -> Self {
        let index = (data.u64() >> 8) as usize;
        match data.u64() as u8 {
            0 => Self::Timer,
            1 => Self::Listener(index),
            2 => Self::Caller(index),
            3 => Self::Dial(index),
            4 => Self::Socket(index),
            5 => Self::Process(index),
            _ => Self::Device,
        }
    }
}

pub(super) const MAX_EVENTS: usize = 64;

#[derive(Debug)]
pub(super) struct Poller {
    epoll: PrivateFd,
    timer: PrivateFd,
    /// When the timer goes off, if it is set.
    alarm: Option<Instant>,
}

impl Poller {
    pub(super) fn new() -> Result<Self> {
        let epoll = PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        let epoll = epoll.map_err(|errno| Error::os("epoll_create", errno))?;
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = PrivateFd::open(|| timerfd_create(TimerfdClockId::Monotonic, flags));
        let poller =
            Self { epoll, timer: timer.map_err(|errno| Error::os("timerfd_create", errno))?, alarm: None };
        poller.add(&poller.timer, Source::Timer, EventFlags::IN)?;
        Ok(poller)
    }

    pub(super) fn add(&self, fd: impl AsFd, source: Source, flags: EventFlags) -> Result<()> {
        epoll::add(&self.epoll, fd, source.encode(), flags).map_err(|errno| Error::os("epoll_ctl", errno))
    }

    pub(super) fn change(&self, fd: impl AsFd, source: Source, flags: EventFlags) {
        // It allocates nothing, so it can fail only for an fd that is no longer watched.
        let _ = epoll::modify(&self.epoll, fd, source.encode(), flags);
    }

    /// Closing an fd is not enough, as a child between `vfork` and `exec` holds it open.
    pub(super) fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.epoll, fd);
    }

    /// What is ready now.
    pub(super) fn ready(&mut self) -> impl Iterator<Item = Source> + use<> {
        let mut buffer = [MaybeUninit::uninit(); MAX_EVENTS];
        let mut sources = [Source::Timer; MAX_EVENTS];
        let events = epoll::wait(&self.epoll, &mut buffer, Some(&Timespec::default()));
        let events = events.map_or(&[][..], |(events, _)| events);
        for (source, event) in sources.iter_mut().zip(events) {
            *source = Source::decode(event.data);
            if let Source::Timer = source {
                let _ = rustix::io::read(&self.timer, &mut [0; 8]);
                self.alarm = None;
            }
        }
        sources.into_iter().take(events.len())
    }

    /// Makes the fd readable at `time`, or sooner.
    pub(super) fn wake_at(&mut self, time: Instant) {
        if self.alarm.is_some_and(|alarm| alarm <= time) {
            return;
        }
        // Zero would switch the timer off.
        let delay = time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
        let setting =
            Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into().unwrap_or_default() };
        if timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).is_ok() {
            self.alarm = Some(time);
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
