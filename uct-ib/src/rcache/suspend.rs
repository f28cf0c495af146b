//! Giving up every registration for a checkpoint, and making the live ones again.

use uct_core::Result;

use super::shared::Shared;
use super::{Guard, Registrar};

/// Makes an owner's release wait, so that it cannot return while its handle is out of the entry.
struct Transit<'a, R: Registrar>(&'a Shared<R>);

impl<R: Registrar> Drop for Transit<'_, R> {
    fn drop(&mut self) {
        self.0.change(|state| state.in_transit = None);
    }
}

impl<R: Registrar> Shared<R> {
    pub(super) fn flush(&self) -> Result<()> {
        let mut locked = self.lock()?;
        let mut table = locked.table();
        for id in table.ids() {
            table.drop_if_unused(id);
        }
        locked.unlock()
    }

    pub(super) fn suspend(&self) -> Result<()> {
        self.with(|table| table.entries.is_suspended = true)?;
        let mut outcome = self.await_calls().and(self.flush());
        for id in self.with(|table| table.ids())? {
            outcome = outcome.and(self.in_transit(id, |guard| {
                guard.slot().clear_keys();
                let registration = self.with(|table| table.entry(id).registration.take())?;
                registration.map_or(Ok(()), |registration| self.devices.deregister(registration))
            }));
        }
        outcome.and(self.await_calls())
    }

    pub(super) fn resume(&self) -> Result<()> {
        self.monitor.inspect(|monitor| monitor.settle());
        let ids = self.with(|table| if table.entries.is_suspended { table.ids() } else { Vec::new() })?;
        match ids.into_iter().try_for_each(|id| self.in_transit(id, |guard| self.register_again(guard))) {
            Ok(()) => self.with(|table| table.entries.is_suspended = false),
            Err(error) => {
                let _ = self.suspend();
                Err(error)
            }
        }
    }

    fn register_again(&self, guard: &Guard<R>) -> Result<()> {
        let slot = guard.slot();
        let terms = self.with(|table| table.entry(guard.id()).terms)?;
        if !slot.is_gone() {
            let registration = self.devices.register(terms.span, terms.access)?;
            self.directory.set_keys(guard.id(), self.devices.keys(&registration));
            self.with(|table| table.entry(guard.id()).registration = Some(registration))?;
        }
        Ok(())
    }

    /// Runs `work` on entry `id`, if that still exists, outside the lock.
    fn in_transit(&self, id: usize, work: impl FnOnce(&Guard<R>) -> Result<()>) -> Result<()> {
        let mut locked = self.lock()?;
        let guard = locked.table().hold(id).map(|counted| Guard::new(self, counted));
        locked.state.in_transit = Some(id);
        let transit = Transit(self);
        let _ = locked.unlock();
        let Some(guard) = guard else { return Ok(()) };
        let outcome = work(&guard).and(guard.release());
        drop(transit);
        outcome
    }

    fn await_calls(&self) -> Result<()> {
        self.lock_when(|state| state.calls == 0)?.unlock()
    }
}
