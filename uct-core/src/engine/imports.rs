//! The peers' regions that this iface has imported.

use std::ptr::NonNull;

use ucs::racy::{Memory, Racy};

use super::Core;
use super::endpoint::{Gate, Op, Owed};
use super::in_link::Sequel;
use super::wire::{Answer, Terms};
use crate::transport::{Id, Key, Reach, Table, Window};
use crate::{Ep, Error, Limit, Malformed, Result, Rights, Rkey};

static IMPORTS: Limit = Limit { what: "imported regions on one endpoint", raise: "UCT_MAX_IMPORTS" };
static ALL_IMPORTS: Limit =
    Limit { what: "imports and endpoints on one iface", raise: "the number of ifaces" };

pub(super) struct Import {
    pub(super) route: Route,
    pub(super) region: u64,
    terms: Terms,
    /// The user has a direct pointer.
    pinned: bool,
    /// Zero while it is cached, and from the owner's answer until `import` is called again.
    users: usize,
}

pub(super) enum Route {
    Mapped(Memory),
    Window(Box<dyn Window>),
    Queue,
    /// The owner has dropped the region.
    Revoked,
    /// The same, but a direct pointer keeps it mapped.
    Orphaned(Memory),
}

/// What an endpoint knows of one of its peer's regions.
#[derive(Clone, Copy)]
pub(super) enum Known {
    Imported(Id),
    /// For the next call of `import` to return.
    Refused(Error),
}

impl Default for Import {
    fn default() -> Self {
        Self { route: Route::Revoked, region: 0, terms: Terms::NONE, pinned: false, users: 0 }
    }
}

impl Import {
    pub(super) fn check(&self, offset: u64, len: usize, needs: Rights) -> Result<()> {
        if matches!(self.route, Route::Revoked | Route::Orphaned(_)) {
            Err(Error::RegionGone)
        } else if !self.terms.rights.allow(needs) {
            Err(Error::Denied)
        } else if offset > self.terms.len || len as u64 > self.terms.len - offset {
            Err(Error::out_of_bounds(offset, len, self.terms.len))
        } else {
            Ok(())
        }
    }
}

impl Core {
    pub(crate) fn import(&mut self, ep: Ep, bytes: &[u8]) -> Result<Rkey> {
        let max_imports = self.max_imports;
        // Each endpoint may have one more on its way.
        let iface_is_full = self.imports.len() + self.endpoints.len() >= Table::<()>::CAPACITY;
        let endpoint = self.endpoint(ep)?;
        let Key { process, region } = Key::parse(bytes).map_err(Error::BadKey)?;
        endpoint.pass(Gate::CONNECTING)?;
        if process != endpoint.peer_process {
            return Err(Error::BadKey(Malformed::Foreign));
        }
        let is_full = endpoint.imports.len() + usize::from(endpoint.importing) >= max_imports;
        let id = match endpoint.imports.get(&region).copied() {
            Some(Known::Imported(id)) => {
                endpoint.cached.remove(&id);
                id
            }
            Some(Known::Refused(error)) => {
                endpoint.imports.remove(&region);
                return Err(error);
            }
            None if region == 0 => return Err(Error::Denied),
            None if (is_full || iface_is_full) && !endpoint.cached.is_empty() => {
                self.evict_oldest(ep);
                return self.import(ep, bytes);
            }
            None if is_full => {
                let full = Error::Limit { limit: &IMPORTS, value: max_imports as u64 };
                return Err(if endpoint.importing { endpoint.block() } else { full });
            }
            None if iface_is_full => {
                return Err(Error::Limit { limit: &ALL_IMPORTS, value: Table::<()>::CAPACITY as u64 });
            }
            // One at a time, which bounds what a peer can make this side hold on to.
            None if endpoint.importing => return Err(endpoint.block()),
            None => {
                endpoint.check_pending()?;
                endpoint.pending.push_back(Op::Import { region });
                endpoint.importing = true;
                let blocked = endpoint.block();
                self.pump(ep);
                return Err(blocked);
            }
        };
        let import = self.imports.get_mut(id).ok_or(Error::StaleRkey)?;
        import.check(0, 0, Rights::None)?;
        import.users += 1;
        Ok(Rkey { id, ep, len: import.terms.len, direct: matches!(import.route, Route::Mapped(_)) })
    }

    pub(crate) fn release(&mut self, rkey: Rkey) -> Result<()> {
        self.check_process()?;
        let import = self.imports.get_mut(rkey.id).ok_or(Error::StaleRkey)?;
        import.users = import.users.checked_sub(1).ok_or(Error::StaleRkey)?;
        if import.users == 0 {
            import.pinned = false;
            let is_worth_keeping = match &import.route {
                Route::Mapped(_) => true,
                Route::Window(window) => window.is_cached(),
                _ => false,
            };
            let region = import.region;
            if is_worth_keeping && !import.terms.is_borrowed {
                self.cache(rkey.ep, rkey.id);
            } else {
                self.revoked(rkey.ep, region);
            }
        }
        Ok(())
    }

    pub(crate) fn direct_pointer(&mut self, rkey: Rkey) -> Result<Option<NonNull<[u8]>>> {
        self.check_process()?;
        let import = self.imports.get_mut(rkey.id).ok_or(Error::StaleRkey)?;
        import.check(0, 0, Rights::None)?;
        self.endpoints.get(rkey.ep).ok_or(Error::StaleRkey)?.check_open()?;
        let Route::Mapped(memory) = &import.route else { return Ok(None) };
        import.pinned = true;
        Ok(Some(memory.bytes().as_non_null()))
    }

    /// Acts on the owner's answer to an `IMPORT`.
    pub(super) fn imported(&mut self, ep: Ep, region: u64, answer: Answer, terms: Racy<'_>) -> Result<()> {
        let terms = if let Answer::Failed(_) = answer { Terms::NONE } else { Terms::decode(terms)? };
        let endpoint = self.endpoints.get_mut(ep).ok_or(Error::StaleEp)?;
        endpoint.importing = false;
        let route = match answer {
            Answer::Granted(grant) => {
                let link = self.lanes.link(endpoint.lane);
                let route = match link.attach(ep, grant, terms.len, terms.rights.allow(Rights::Write)) {
                    Ok(Reach::Mapped(_)) if !terms.rights.allow(Rights::Read) => Ok(Route::Queue),
                    Ok(Reach::Mapped(memory)) => Ok(Route::Mapped(memory)),
                    Ok(Reach::Window(window)) => Ok(Route::Window(window)),
                    Err(error) => Err(error),
                };
                if matches!(route, Ok(Route::Queue) | Err(_)) {
                    endpoint.owed.push_back(Owed::Release(region));
                }
                route
            }
            Answer::Failed(error) => Err(error),
            Answer::Done(_) => Ok(Route::Queue),
        };
        match route {
            Err(error @ Error::Protocol(_)) => return Err(error),
            Ok(route) => {
                let id = self.imports.insert(Import { route, region, terms, ..Import::default() });
                endpoint.imports.insert(region, Known::Imported(id));
            }
            Err(Error::WouldBlock) => {}
            Err(error) => {
                // With the cache's mappings and addresses free, the next call of `import` asks again.
                let is_shortage =
                    matches!(error, Error::Limit { .. } | Error::Os { errno: libc::ENOMEM, .. });
                if !(is_shortage && self.evict_all()) {
                    self.update(ep, |endpoint| _ = endpoint.imports.insert(region, Known::Refused(error)));
                }
            }
        }
        Ok(())
    }

    /// Lets go of `region` unless the user has a pointer to it, and forgets it unless the user has its key.
    pub(super) fn revoked(&mut self, ep: Ep, region: u64) {
        let Some(endpoint) = self.endpoints.get_mut(ep) else { return };
        let Some(&Known::Imported(id)) = endpoint.imports.get(&region) else { return };
        let Some(import) = self.imports.get_mut(id) else { return };
        match std::mem::replace(&mut import.route, Route::Revoked) {
            Route::Mapped(memory) | Route::Orphaned(memory) if import.pinned => {
                import.route = Route::Orphaned(memory);
            }
            Route::Window(_) if !endpoint.in_link.is_empty() => {
                endpoint.in_link.then(Sequel::Release(region))
            }
            Route::Window(_) | Route::Mapped(_) | Route::Orphaned(_) => {
                endpoint.owed.push_back(Owed::Release(region))
            }
            Route::Queue | Route::Revoked => {}
        }
        if import.users == 0 {
            self.imports.remove(id);
            endpoint.imports.remove(&region);
            endpoint.cached.remove(&id);
        }
        self.pump(ep);
    }
}
