//! One fd for some sockets and a time: an epoll set with a timer in it.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use ucs::os::PrivateFd;

use crate::{Error, Result};

/// The key of the timer.
pub(crate) const TIMER: u64 = u64::MAX;
pub(super) const MAX_EVENTS: usize = 64;

#[derive(Debug)]
pub(crate) struct Watch {
    epoll: PrivateFd,
    timer: Arc<PrivateFd>,
}

/// Lets another thread make the timer of a [`Watch`] ready.
#[derive(Debug)]
pub(crate) struct Alarm(Weak<PrivateFd>);

impl Alarm {
    pub(crate) fn ring(&self) {
        self.0.upgrade().inspect(|timer| set(timer, Duration::from_nanos(1)));
    }
}

impl Watch {
    pub(crate) fn new() -> Result<Self> {
        let epoll = PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC));
        let timer = PrivateFd::open(|| timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC));
        let watch = Self {
            epoll: epoll.map_err(|errno| Error::os("epoll_create", errno))?,
            timer: timer.map_err(|errno| Error::os("timerfd_create", errno))?.into(),
        };
        watch.add(&watch.timer, TIMER, EventFlags::IN).map(|()| watch)
    }

    pub(crate) fn add(&self, fd: impl AsFd, key: impl Into<u64>, flags: EventFlags) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(key.into()), flags)
            .map_err(|errno| Error::os("epoll_ctl", errno))
    }

    pub(crate) fn change(&self, fd: impl AsFd, key: impl Into<u64>, flags: EventFlags) {
        // It allocates nothing, so it can fail only for an fd that is not watched.
        let _ = epoll::modify(&self.epoll, fd, EventData::new_u64(key.into()), flags);
    }

    /// Closing an fd is not enough, as a child between `vfork` and `exec` holds it open.
    pub(crate) fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.epoll, fd);
    }

    /// The keys of some that are ready. One that stays ready is reported again.
    pub(crate) fn ready(&self) -> impl ExactSizeIterator<Item = u64> + use<> {
        let (mut buffer, mut keys) = ([MaybeUninit::uninit(); MAX_EVENTS], [0; MAX_EVENTS]);
        let events = epoll::wait(&self.epoll, &mut buffer, Some(&Timespec::default()));
        let events = events.map_or(&[][..], |(events, _)| events);
        keys.iter_mut().zip(events).for_each(|(key, event)| *key = event.data.u64());
        keys.into_iter().take(events.len())
    }

    /// Makes the timer ready from `time` on, in place of any earlier choice.
    pub(crate) fn wake_at(&self, time: Option<Instant>) {
        // Zero switches the timer off.
        let delay = time.map_or(Duration::ZERO, |time| {
            time.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        set(&self.timer, delay);
    }

    pub(crate) fn alarm(&self) -> Alarm {
        Alarm(Arc::downgrade(&self.timer))
    }
}

fn set(timer: &PrivateFd, delay: Duration) {
    let setting =
        Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into().unwrap_or_default() };
    let _ = timerfd_settime(timer, TimerfdTimerFlags::empty(), &setting);
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
