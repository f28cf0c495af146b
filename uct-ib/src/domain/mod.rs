//! The memory domain of verbs: a protection domain, and a registration cache in front of it.

mod attached;
mod budget;
mod controls;
mod discovery;
mod exposure;
mod memory;
mod pin;
mod pinner;

use std::sync::Arc;

pub(crate) use discovery::devices;
pub(crate) use exposure::Exposure;
pub(crate) use pin::Pin;
use uct_core::transport::PrivateDomain;
use uct_core::{Result, Settings, SetupError};

use self::budget::SharedBudget;
use self::pinner::Pinner;
use crate::rcache::Cache;
use crate::verbs::{Pd, Port, windows_work};

/// How much to evict before trying again to make a queue.
const EVICTION_STEP: usize = 64 << 10;

/// The memory domain of one iface.
#[derive(Debug)]
pub(crate) struct VerbsDomain {
    /// Tells its registrations from those that other domains hang on the same memory.
    id: u64,
    port: Port,
    cache: Cache<Pinner>,
    budget: Arc<SharedBudget>,
    unpinned: PrivateDomain,
}

impl VerbsDomain {
    /// Opens the port that `device` names, or the default one.
    pub(crate) fn open(device: Option<&str>, settings: &Settings) -> Result<Arc<Self>, SetupError> {
        let port = Port::choose(device, settings)?;
        let failed = |error| SetupError::new(format!("open {}", port.name), error);
        let (pd, budget) = (Pd::open(&port).map_err(failed)?, SharedBudget::of_this_process(settings));
        let has_windows = budget.budget.evicting(EVICTION_STEP, || windows_work(&pd)).map_err(failed)?;
        let pinner = Pinner::new(pd, has_windows, port.atomic_access());
        let cache = Cache::new([pinner], &budget.budget, settings).map_err(failed)?;
        Ok(Arc::new(Self {
            id: ucs::os::random_id(),
            port,
            cache,
            budget,
            unpinned: PrivateDomain::new(settings),
        }))
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// The most bytes that the process may pin.
    pub(crate) fn max_pinned(&self) -> usize {
        self.budget.budget.max_bytes()
    }

    /// The same, for one that is yet to be opened.
    pub(crate) fn max_pinned_with(settings: &Settings) -> usize {
        SharedBudget::of_this_process(settings).budget.max_bytes()
    }

    /// Makes a queue, which most devices pin. If memory is short, it evicts and tries again.
    pub(crate) fn make_queue<T>(&self, make: impl FnMut() -> Result<T>) -> Result<T> {
        self.budget.budget.evicting(EVICTION_STEP, make)
    }

    /// The protection domain, unless it is suspended.
    pub(crate) fn pd(&self) -> Option<Arc<Pd>> {
        self.pinner().pd()
    }

    /// Deregisters everything, and closes the device once nothing else holds its protection domain.
    pub(crate) fn suspend(&self) -> Result<()> {
        self.cache.suspend()?;
        self.pinner().set_pd(None);
        Ok(())
    }

    /// Opens the device again, and registers what is in use, with new keys. On an error it stays suspended.
    pub(crate) fn resume(&self) -> Result<()> {
        if self.pd().is_none() {
            self.pinner().set_pd(Some(Pd::open(&self.port)?));
        }
        self.cache.resume().inspect_err(|_| self.pinner().set_pd(None))
    }

    fn pinner(&self) -> &Pinner {
        &self.cache.devices()[0]
    }
}

impl Drop for VerbsDomain {
    /// Buffers and regions may live on, and would keep the device open and their pages pinned for nobody.
    fn drop(&mut self) {
        if self.budget.process.is_current()
            && let Err(error) = self.suspend()
        {
            tracing::error!(port = self.port.name, %error, "memory stays registered");
        }
    }
}
