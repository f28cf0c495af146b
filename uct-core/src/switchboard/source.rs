//! The keys under which a switchboard watches its fds.

use super::watch::TIMER;

/// What an fd is. The number is an index into the list of that kind.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Timer,
    Device,
    Listener(usize),
    Caller(usize),
    Dial(usize),
    Socket(usize),
    Process(usize),
}

impl From<Source> for u64 {
    fn from(source: Source) -> Self {
        let (kind, index) = match source {
            Source::Timer => return TIMER,
            Source::Device => (0, 0),
            Source::Listener(index) => (1, index),
            Source::Caller(index) => (2, index),
            Source::Dial(index) => (3, index),
            Source::Socket(index) => (4, index),
            Source::Process(index) => (5, index),
        };
        (index as u64) << 8 | kind
    }
}

impl From<u64> for Source {
    fn from(key: u64) -> Self {
        let index = (key >> 8) as usize;
        match key as u8 {
            0 => Self::Device,
            1 => Self::Listener(index),
            2 => Self::Caller(index),
            3 => Self::Dial(index),
            4 => Self::Socket(index),
            5 => Self::Process(index),
            _ => Self::Timer,
        }
    }
}
