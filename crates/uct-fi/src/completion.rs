//! Completion queues and counters.

use std::collections::VecDeque;
use std::ffi::CString;

use uct::Error;

use crate::errno::{Errno, Result};
use crate::offer::MAX_ERROR_TEXT;
use crate::sys::CqEntry;

/// With so many unread completions, operations that would add one are refused with `FI_EAGAIN`.
const MAX_UNREAD: usize = 1 << 20;
/// A flag of our own, on the completion of an operation that has failed.
const FAILED: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) entry: CqEntry,
    pub(crate) source: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub(crate) errno: Errno,
    /// The bytes of a message that did not fit.
    pub(crate) overflow: usize,
    pub(crate) cause: Option<Error>,
}

#[derive(Default)]
pub(crate) struct CompletionQueue {
    completions: VecDeque<Completion>,
    /// One for each of those that has the flag [`FAILED`].
    failures: VecDeque<Failure>,
    /// The cause of the last failure that was taken, to which its reader may hold a pointer.
    pub(crate) text: CString,
}

#[derive(Default)]
pub(crate) struct Counter {
    pub(crate) successes: u64,
    pub(crate) failures: u64,
    /// Each of the two as it was last read.
    pub(crate) last_read: [u64; 2],
}

impl Counter {
    #[inline(always)]
    pub(crate) fn add(&mut self, successes: u64, failures: u64) {
        self.successes = self.successes.wrapping_add(successes);
        self.failures = self.failures.wrapping_add(failures);
    }

    pub(crate) fn values(&self) -> [u64; 2] {
        [self.successes, self.failures]
    }

    /// Whether a value has changed, and that has not been read. Each change is reported here only once, since a caller need not
    /// read both values.
    pub(crate) fn take_news(&mut self) -> bool {
        let values = self.values();
        std::mem::replace(&mut self.last_read, values) != values
    }
}

impl CompletionQueue {
    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.completions.len() >= MAX_UNREAD
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.completions.is_empty()
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, completion: Completion) {
        self.completions.push_back(completion);
    }

    pub(crate) fn push_failure(&mut self, mut completion: Completion, failure: Failure) {
        completion.entry.flags |= FAILED;
        self.completions.push_back(completion);
        self.failures.push_back(failure);
    }

    /// Hands up to `max` completions to `take`, each with its number, as far as they come before a failure.
    #[inline(always)]
    pub(crate) fn read(&mut self, max: usize, mut take: impl FnMut(usize, &Completion)) -> Result<usize> {
        let mut count = 0;
        while let Some(completion) = self.completions.front() {
            if completion.entry.flags & FAILED != 0 {
                return if count == 0 { Err(Errno::AVAIL) } else { Ok(count) };
            } else if count == max {
                return Ok(count);
            }
            take(count, completion);
            self.completions.pop_front();
            count += 1;
        }
        if count == 0 { Err(Errno::AGAIN) } else { Ok(count) }
    }

    /// The next completion, if it is a failure.
    pub(crate) fn read_failure(&mut self) -> Option<(Completion, Failure)> {
        self.completions.front().filter(|it| it.entry.flags & FAILED != 0)?;
        let (mut completion, failure) = (self.completions.pop_front()?, self.failures.pop_front()?);
        completion.entry.flags &= !FAILED;
        let mut text = failure.cause.map(|cause| cause.to_string().into_bytes()).unwrap_or_default();
        text.truncate(MAX_ERROR_TEXT - 1);
        self.text = CString::new(text).unwrap_or_default();
        Some((completion, failure))
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self { errno, overflow: 0, cause: None }
    }
}

impl From<Error> for Failure {
    fn from(cause: Error) -> Self {
        Self { cause: Some(cause).filter(|&it| it != Error::Cancelled), ..Errno::from(cause).into() }
    }
}
