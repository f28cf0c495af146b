//! Drops futures of one kind at each of their polls in turn.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

/// Drops the first future unpolled, and lets each next one get a step further, until one finishes. Then it starts
/// again. A step is a poll, or the wake-up after it: the moment at which a result is ready and not yet taken.
pub(crate) struct Sweep {
    steps: usize,
    rounds_left: usize,
}

impl Sweep {
    /// Only rounds in which a future was dropped after a wake-up count.
    pub(crate) fn new(rounds: usize) -> Self {
        Self { steps: 0, rounds_left: rounds }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.rounds_left == 0
    }

    /// Whether the next future will be polled at all.
    pub(crate) fn will_poll(&self) -> bool {
        self.steps > 0
    }

    /// Returns `None` if it dropped `future`.
    pub(crate) async fn run<T>(&mut self, future: impl Future<Output = T>) -> Option<T> {
        let (mut future, mut left, mut was_pending) = (pin!(future), self.steps, false);
        let output = poll_fn(|cx| {
            left -= usize::from(was_pending);
            if left == 0 {
                return Poll::Ready(None);
            }
            left -= 1;
            match future.as_mut().poll(cx) {
                Poll::Pending if left == 0 => Poll::Ready(None),
                poll => {
                    was_pending = true;
                    poll.map(Some)
                }
            }
        })
        .await;
        if output.is_none() {
            self.steps += 1;
        } else if std::mem::take(&mut self.steps) > 2 {
            self.rounds_left = self.rounds_left.saturating_sub(1);
        }
        output
    }

    /// Makes futures until one finishes.
    pub(crate) async fn retry<F: Future>(&mut self, mut make: impl FnMut() -> F) -> F::Output {
        loop {
            if let Some(output) = self.run(make()).await {
                return output;
            }
        }
    }
}
