//! One fd for some sockets and a deadline.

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

const TIMER: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct Watch {
    epoll: PrivateFd,
    timer: PrivateFd,
    alarm: Option<Instant>,
}

impl Watch {
    pub(super) fn new() -> Result<Self> {
        let epoll = PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        let timer = PrivateFd::open(|| timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC));
        let watch = Self {
            epoll: epoll.map_err(|errno| Error::os("epoll_create", errno))?,
            timer: timer.map_err(|errno| Error::os("timerfd_create", errno))?,
            alarm: None,
        };
        watch.add(&watch.timer, TIMER, EventFlags::IN).map(|()| watch)
    }

    pub(super) fn add(&self, fd: &PrivateFd, key: u64, flags: EventFlags) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(key), flags)
            .map_err(|errno| Error::os("epoll_ctl", errno))
    }

    pub(super) fn change(&self, fd: &PrivateFd, key: u64, flags: EventFlags) {
        // It allocates nothing, so it can fail only for an fd that is not watched.
        let _ = epoll::modify(&self.epoll, fd, EventData::new_u64(key), flags);
    }

    pub(super) fn remove(&self, fd: &PrivateFd) {
        let _ = epoll::delete(&self.epoll, fd);
    }

    /// The keys of some of the sockets that are ready. One that stays ready is reported again.
    pub(super) fn ready(&self) -> Vec<u64> {
        let mut buffer = [MaybeUninit::uninit(); 64];
        let events = epoll::wait(&self.epoll, &mut buffer, Some(&Timespec::default()));
        let events = events.map_or(&[][..], |(events, _)| events);
        events.iter().map(|event| event.data.u64()).filter(|&key| key != TIMER).collect()
    }

    /// Makes the fd readable from `time` on, in place of any earlier choice.
    pub(super) fn wake_at(&mut self, time: Option<Instant>) {
        if std::mem::replace(&mut self.alarm, time) == time {
            return;
        }
        // Zero switches the timer off.
        let delay = time.map_or(Duration::ZERO, |time| {
            time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let setting =
            Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into().unwrap_or_default() };
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting);
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
