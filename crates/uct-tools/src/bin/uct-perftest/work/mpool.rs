//! The memory pool test.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use uct::ucs::pool::{Element, Pool};

use super::measure::{Laps, Shape, Workload};
use super::pattern::Pattern;
use crate::spec::{POOL_OBJECT, Spec};

/// Rounds that get some objects, write a byte to each and put them back.
pub(super) struct Rounds {
    held: Vec<Element>,
    pool: Pool,
    objects: usize,
    verify: Option<Pattern>,
    verified: u64,
}

impl Rounds {
    pub(super) fn new(spec: &Spec) -> Result<Self> {
        let objects = spec.size();
        let pool = Pool::builder("perftest", POOL_OBJECT).align(64).max_elements(objects).build()?;
        let verify = spec.verify.then(|| Pattern::new(spec, 0));
        Ok(Self { held: Vec::with_capacity(objects), pool, objects, verify, verified: 0 })
    }

    #[inline(always)]
    fn round(&mut self, inspect: impl FnOnce(&mut [Element]) -> Result<()>) -> Result<()> {
        for _ in 0..self.objects {
            let mut object = self.pool.get()?;
            object[0] = 1;
            self.held.push(object);
        }
        inspect(black_box(&mut self.held))?;
        self.held.drain(..).for_each(|object| self.pool.put(object));
        Ok(())
    }

    #[inline(never)]
    fn plain(&mut self, rounds: u64) -> Result<()> {
        (0..rounds).try_for_each(|_| self.round(|_| Ok(())))
    }

    fn general(&mut self, rounds: u64, laps: &mut Option<Laps>) -> Result<()> {
        laps.iter_mut().for_each(Laps::start);
        for _ in 0..rounds {
            let (verify, first) = (self.verify, self.verified);
            // All are filled before any is checked, which shows objects that overlap.
            self.round(|held| {
                let Some(pattern) = verify else { return Ok(()) };
                (first..).zip(&mut *held).for_each(|(number, object)| pattern.fill(number, object));
                (first..).zip(&*held).try_for_each(|(number, object)| pattern.check(number, object))
            })?;
            self.verified += self.objects as u64;
            laps.iter_mut().for_each(Laps::lap);
        }
        Ok(())
    }
}

impl Workload for Rounds {
    fn pass(&mut self, count: u64, laps: &mut Option<Laps>) -> Result<Duration> {
        let rounds = count / self.objects as u64;
        let start = Instant::now();
        if self.verify.is_none() && laps.is_none() {
            self.plain(rounds)
        } else {
            self.general(rounds, laps)
        }?;
        Ok(start.elapsed())
    }

    fn shape(&self) -> Shape {
        Shape {
            iterations_per_lap: self.objects as u64,
            operations_per_iteration: 1,
            layout: None,
            carrier: None,
        }
    }
}
