//! From ranks to endpoints, and back.

use std::collections::HashMap;

use uct_core::{Ep, Error, SetupError};

use crate::Job;

/// The endpoints of one iface, by rank. A rank that is never used costs nothing here.
#[derive(Debug)]
pub struct Peers<'job> {
    job: &'job Job,
    key: String,
    eps: HashMap<u32, Ep>,
    ranks: HashMap<Ep, u32>,
}

impl<'job> Peers<'job> {
    /// Publishes an iface's `address` under `key`, and waits until every rank has done so.
    ///
    /// # Errors
    /// Those of [`Job::publish`] and [`Job::barrier`].
    pub fn exchange(job: &'job Job, key: &str, address: &[u8]) -> Result<Self, SetupError> {
        job.publish(key, address)?;
        job.barrier()?;
        Ok(Self { job, key: key.to_owned(), eps: HashMap::new(), ranks: HashMap::new() })
    }

    /// The endpoint of `rank`. On first use it calls `connect` with that rank's address, so the endpoint may
    /// still be connecting.
    ///
    /// # Errors
    /// Those of [`Job::lookup`] and of `connect`.
    pub fn ep(
        &mut self,
        rank: u32,
        connect: impl FnOnce(&[u8]) -> Result<Ep, Error>,
    ) -> Result<Ep, SetupError> {
        if let Some(&ep) = self.eps.get(&rank) {
            return Ok(ep);
        }
        let ep = connect(&self.job.lookup(rank, &self.key)?)
            .map_err(|why| SetupError::new(format!("connect to rank {rank}"), why))?;
        self.eps.insert(rank, ep);
        self.ranks.insert(ep, rank);
        Ok(ep)
    }

    /// The rank for which [`ep`](Self::ep) gave this endpoint.
    ///
    /// One that only the peer has asked for is unknown. Let its first message name its rank and pass that to
    /// `ep`, which gives the same endpoint, as two ifaces share one.
    pub fn rank(&self, ep: Ep) -> Option<u32> {
        self.ranks.get(&ep).copied()
    }

    /// Forgets an endpoint that has ended, so that the next use of its rank connects anew. Returns that rank.
    pub fn forget(&mut self, ep: Ep) -> Option<u32> {
        self.ranks.remove(&ep).inspect(|rank| _ = self.eps.remove(rank))
    }
}
