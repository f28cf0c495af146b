//! Chooses how the bytes of a long message move between two processes of one host.
//!
//! Which way is fastest depends on the length, on the CPUs, and on where those are, which a hypervisor keeps changing.
//! So each class of lengths times its transfers in batches, and now and then gives a batch to another way.

use std::collections::VecDeque;
use std::time::Instant;

/// The transfers of a batch have about this many bytes.
const BATCH_BYTES: usize = 2 << 20;
const BATCH: std::ops::RangeInclusive<usize> = 2..=32;
/// The part of the time that trials of one slower way may cost. At first it is more, while little is known.
const TRIAL_SHARE: f32 = 0.01;
const EARLY_SHARE: f32 = 0.25;
/// One batch can raise a cost by this factor, so that a single interruption changes nothing.
const MAX_RISE: f32 = 1.5;
/// A way is taken to be at most this many times as slow as the best, so that it is tried again in time.
const MAX_RATIO: f32 = 4.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Way {
    /// Through the ring. The two copies run side by side, and every line crosses from one cache to the other.
    #[default]
    Stream,
    /// The same, with stores that bypass the sender's cache. Memory can be nearer than the cache of a CPU on another die.
    UncachedStream,
    /// The kernel copies half for each side.
    Halves,
    /// The kernel copies all of it for the receiver.
    Pull,
}

const WAYS: [Way; 4] = [Way::Stream, Way::UncachedStream, Way::Halves, Way::Pull];

/// One class for each power of two.
#[derive(Default)]
pub(super) struct Ways(Vec<Class>);

#[derive(Default)]
struct Class {
    records: [Record; WAYS.len()],
    /// The way of the transfers that are `active`. Another starts only when those have finished, or neither could be timed.
    way: Way,
    active: usize,
    waiting: VecDeque<u64>,
    /// How many more may start before the way is chosen again, if this is a trial.
    trial_left: Option<usize>,
    /// When the last transfer finished, or the first of those that are active began.
    since: Option<Instant>,
    batch: Batch,
}

#[derive(Clone, Copy, Default)]
struct Record {
    /// In seconds per byte.
    cost: Option<f32>,
    /// The seconds that its next trial may cost.
    allowance: f32,
    trials: u16,
}

#[derive(Default)]
struct Batch {
    transfers: usize,
    bytes: usize,
    seconds: f32,
}

fn batch_len(len: usize) -> usize {
    (BATCH_BYTES >> len.ilog2()).clamp(*BATCH.start(), *BATCH.end())
}

impl Ways {
    fn class(&mut self, len: usize) -> &mut Class {
        let index = len.ilog2() as usize;
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Class::default);
        }
        &mut self.0[index]
    }

    /// `len` is not zero.
    pub(super) fn enqueue(&mut self, len: usize, id: u64) {
        self.class(len).waiting.push_back(id);
    }

    /// The next transfer of about this length that may start, and its way.
    pub(super) fn next(&mut self, len: usize, clock: impl FnOnce() -> Instant) -> Option<(u64, Way)> {
        let class = self.class(len);
        class.waiting.front()?;
        let (way, is_trial) = match class.trial_left {
            Some(1..) => (class.way, true),
            Some(0) if class.active > 0 => return None,
            _ => class.choose(len),
        };
        if way != class.way || is_trial != class.trial_left.is_some() {
            if class.active > 0 {
                return None;
            }
            (class.way, class.batch, class.trial_left) = (way, Batch::default(), None);
        }
        if is_trial {
            class.trial_left = Some(class.trial_left.filter(|&left| left > 0).unwrap_or(batch_len(len)) - 1);
        }
        if class.active == 0 {
            class.since = Some(clock());
        }
        class.active += 1;
        class.waiting.pop_front().map(|id| (id, way))
    }

    pub(super) fn finished(&mut self, len: usize, now: Instant) {
        let class = self.class(len);
        class.active -= 1;
        let Batch { transfers, bytes, seconds } = &mut class.batch;
        (*transfers, *bytes) = (*transfers + 1, *bytes + len);
        *seconds += class.since.replace(now).map_or(0.0, |since| (now - since).as_secs_f32());
        if *transfers >= batch_len(len) {
            class.judge_batch();
        }
    }
}

impl Class {
    fn best(&self) -> Option<(Way, f32)> {
        let known = WAYS.into_iter().filter_map(|way| Some((way, self.records[way as usize].cost?)));
        known.min_by(|left, right| left.1.total_cmp(&right.1))
    }

    /// Returns whether it is a trial too.
    fn choose(&self, len: usize) -> (Way, bool) {
        let Some((best, best_cost)) = self.best() else { return (Way::default(), false) };
        let is_due = |&way: &Way| {
            let Record { cost, allowance, .. } = self.records[way as usize];
            let loss = |cost: f32| (cost - best_cost).max(best_cost / 4.0) * (len * batch_len(len)) as f32;
            way != best && cost.is_none_or(|cost| loss(cost) <= allowance)
        };
        WAYS.into_iter().find(is_due).map_or((best, false), |way| (way, true))
    }

    fn judge_batch(&mut self) {
        let Batch { bytes, seconds, .. } = std::mem::take(&mut self.batch);
        let (measured, best) = (seconds / bytes as f32, self.best());
        let record = &mut self.records[self.way as usize];
        if self.trial_left.is_some() {
            let cost = best.map_or(measured, |(_, best)| measured.min(MAX_RATIO * best));
            *record = Record { cost: Some(cost), allowance: 0.0, trials: record.trials.saturating_add(1) };
            return;
        }
        record.cost = Some(
            record.cost.map_or(measured, |old| measured.min(MAX_RISE * old).min(old.midpoint(measured))),
        );
        for (_, other) in WAYS.iter().zip(&mut self.records).filter(|&(&way, _)| way != self.way) {
            other.allowance += seconds * (TRIAL_SHARE + EARLY_SHARE / f32::from(other.trials.max(1)).powi(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const LEN: usize = 1 << 20;

    /// Runs transfers, `window` at a time, that take these microseconds by way. Returns their mean time.
    fn mean_time(ways: &mut Ways, micros: [u64; 4], window: usize, count: u64) -> f64 {
        let (mut now, mut active, mut total) = (Instant::now(), VecDeque::new(), 0);
        for step in 0..count + window as u64 {
            if step < count {
                ways.enqueue(LEN, step);
            }
            active.extend(std::iter::from_fn(|| ways.next(LEN, || now)));
            if step + 1 >= window as u64
                && let Some((_, way)) = active.pop_front()
            {
                assert!(active.iter().all(|&(_, other)| other == way), "two ways ran at once");
                (now, total) =
                    (now + Duration::from_micros(micros[way as usize]), total + micros[way as usize]);
                ways.finished(LEN, now);
            }
        }
        assert!(active.is_empty() && ways.class(LEN).waiting.is_empty());
        total as f64 / count as f64
    }

    #[test]
    fn it_follows_the_fastest_way_as_the_cpus_move() {
        for window in [1, 4, 32] {
            let mut ways = Ways::default();
            for micros in [[50, 90, 80, 150], [300, 90, 80, 150], [300, 60, 80, 150], [400, 400, 400, 150]] {
                mean_time(&mut ways, micros, window, 2000);
                let (mean, best) =
                    (mean_time(&mut ways, micros, window, 2000), *micros.iter().min().unwrap());
                assert!(mean < 1.08 * best as f64, "{mean} for {micros:?}, {window} at a time");
            }
        }
    }
}
