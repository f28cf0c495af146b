//! Lookups through the index, and misses.

use rustix::param::page_size;
use uct_core::{Error, Result};

use super::request::{Keep, Voucher};
use super::shared::Shared;
use super::table::Terms;
use super::watch::blocks;
use super::{Guard, Registrar, Request, Stats};

const EMPTY: Error = Error::Os { call: "registering 0 bytes", errno: libc::EINVAL };
const WRAPS: Error = Error::Os { call: "registering past the last address", errno: libc::EFAULT };
const SUSPENDED: Error = Error::Os { call: "registering in a suspended cache", errno: libc::EAGAIN };

/// A guard, and whether its entry was made for it.
pub(super) struct Got<R: Registrar> {
    pub(super) guard: Guard<R>,
    pub(super) is_new: bool,
}

impl<R: Registrar> Shared<R> {
    pub(super) fn get(&self, request: &Request<'_>) -> Result<Got<R>> {
        if request.span.end > usize::MAX - page_size() {
            return Err(WRAPS);
        }
        if request.span.len() == 0 {
            return Err(EMPTY);
        }
        if let Some(guard) = self.find(request, |stats| stats.hits += 1)? {
            return Ok(Got { guard, is_new: false });
        }
        self.with(|table| table.entries.stats.misses += 1)?;
        let terms = self.terms(request);
        let mut may_merge =
            !terms.is_persistent && !matches!(terms.voucher, Voucher::Nobody | Voucher::Owner);
        loop {
            if let Some(guard) = self.register(request, terms, may_merge)? {
                return Ok(Got { guard, is_new: true });
            }
            may_merge = false;
        }
    }

    /// The best entry for `request`. If there is one, calls `count`.
    pub(super) fn find(&self, request: &Request<'_>, count: fn(&mut Stats)) -> Result<Option<Guard<R>>> {
        if !request.may_hit() {
            return Ok(None);
        }
        let found = self.with(|table| {
            let (counted, voucher) = (!table.entries.is_suspended).then(|| table.use_best(request))??;
            let monitor = self.monitor.filter(|_| voucher == Voucher::Monitor);
            if monitor.is_none() {
                count(&mut table.entries.stats);
            }
            Some((Guard::new(self, counted), monitor))
        })?;
        let Some((guard, Some(monitor))) = found else { return Ok(found.map(|(guard, _)| guard)) };

        // The kernel tells the monitor only after the address is free again, so the entry may be stale.
        let is_confirmed = monitor.confirm(request.span.start);
        let is_valid = self.with(|table| {
            if !is_confirmed {
                table.invalidate(request.span, |voucher| voucher == Voucher::Monitor);
            }
            let is_valid = !guard.slot().is_gone();
            if is_valid {
                count(&mut table.entries.stats);
            }
            is_valid
        })?;
        Ok(is_valid.then_some(guard))
    }

    /// Finds a voucher for the request. An entry serves no bytes beyond what that vouches for.
    fn terms(&self, request: &Request<'_>) -> Terms {
        let (exact, pages) = (request.span, request.span.pages());
        let (voucher, span) = match request.voucher {
            _ if request.keep == Keep::Never => (Voucher::Nobody, exact),
            Voucher::Nobody => match blocks::subscribe(exact) {
                Some(block) => (Voucher::Allocator, pages.within(block)),
                None if self.monitor.is_some_and(|monitor| monitor.watch(pages)) => (Voucher::Monitor, pages),
                None => (Voucher::Nobody, exact),
            },
            Voucher::Caller => (Voucher::Caller, pages),
            voucher => (voucher, exact),
        };
        let is_persistent = request.keep == Keep::Persistent && voucher != Voucher::Nobody;
        Terms { span, access: request.access, voucher, is_persistent }
    }

    /// Makes an entry. Gives `None` if it merged, and failed in a way that the request alone might not.
    fn register(&self, request: &Request<'_>, mut terms: Terms, may_merge: bool) -> Result<Option<Guard<R>>> {
        // News of the address's last tenant must not reach the new entry.
        self.monitor.inspect(|monitor| monitor.settle());
        let mut locked = self.lock()?;
        if locked.state.entries.is_suspended {
            let _ = locked.unlock();
            return Err(SUSPENDED);
        }
        let merged = may_merge && locked.table().absorb(&mut terms, self.devices.max_len());
        let guard = Guard::new(self, locked.table().add(terms));
        let guard =
            if matches!(terms.voucher, Voucher::Nobody | Voucher::Owner) { guard.owning() } else { guard };
        let _call = locked.begin_call();
        // What was absorbed is deregistered here, which makes room for its successor.
        let _ = locked.unlock();

        let registration = match self.devices.register(terms.span, terms.access) {
            Ok(registration) => registration,
            Err(_) if merged => return Ok(None),
            Err(error) => return Err(error),
        };
        let slot = guard.slot();
        self.directory.set_keys(guard.id(), self.devices.keys(&registration));
        let is_gone = self.with(|table| {
            table.entry(guard.id()).registration = Some(registration);
            if terms.voucher != Voucher::Nobody && !slot.is_gone() {
                table.open(guard.id(), request.span.start);
            }
            slot.is_gone()
        })?;
        Ok((!(merged && is_gone)).then_some(guard))
    }
}
