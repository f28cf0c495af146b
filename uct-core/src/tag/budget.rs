//! The memory for messages that wait for a receive, and the credit that keeps peers within it.
//!
//! Every peer has a reserve. The rest of its credit, and what it has left waiting, is charged to one budget. Credit
//! that is handed out in advance comes from half of that, so that idle peers cannot use it up.

use std::collections::VecDeque;

use crate::error::warn_aloud;
use crate::transport::Core;
use crate::{Ep, Error, Result};

pub(super) const RESERVE: usize = 32 << 10;
/// The most credit beyond the reserve that a peer holds.
const MAX_WINDOW: usize = 1 << 20;
/// A window takes this part of what is free for windows.
const WINDOW_SHARE: usize = 32;
/// What a message costs whose bytes are still with its sender.
pub(super) const OFFER_COST: usize = 512;
/// With less credit than this, a peer may be unable to send.
const MAX_COST: usize = eager_cost(16 << 10);

#[inline(always)]
pub(crate) const fn eager_cost(len: usize) -> usize {
    len + 96
}

#[derive(Debug, Default)]
pub(crate) struct Budget {
    pub(super) limit: usize,
    used: usize,
    /// The parts of `used` for the messages of endpoints that have ended, and for active messages.
    departed: usize,
    deferred: usize,
    /// The peers that wait for some of it to be free.
    starved: VecDeque<Ep>,
    has_warned: bool,
}

/// One peer's part.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Account {
    /// The credit that it still has, as far as is known here.
    left: usize,
    /// It is given more when it has less than this.
    low: usize,
    /// The cost of its messages that wait here.
    waiting: usize,
    /// Its part of [`Budget::used`].
    charged: usize,
    pub(super) is_owed_credit: bool,
    is_starved: bool,
    /// It is in [`Budget::starved`].
    is_listed: bool,
}

/// More credit for a peer, which counts once it has been sent.
pub(super) struct TopUp {
    pub(super) more: usize,
    window: usize,
}

impl Account {
    pub(super) fn new(is_owed_credit: bool) -> Self {
        Self { left: RESERVE, low: RESERVE, is_owed_credit, ..Self::default() }
    }

    /// Counts a message that has come, unless the peer would then be owed credit. Returns whether it did.
    #[inline(always)]
    pub(super) fn spend_ample(&mut self, cost: usize) -> bool {
        let is_ample = self.left >= self.low + cost;
        if is_ample {
            self.left -= cost;
        }
        is_ample
    }

    /// Counts a message that has come, and returns whether the peer has just come to be owed credit.
    #[inline(always)]
    pub(super) fn spend(&mut self, cost: usize) -> Result<bool> {
        self.left = self.left.checked_sub(cost).ok_or(Error::Protocol("it sent more than its credit"))?;
        Ok(self.left < self.low && !std::mem::replace(&mut self.is_owed_credit, true))
    }
}

impl Budget {
    fn free(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    #[inline]
    fn recharge(&mut self, account: &mut Account) {
        let charged = (account.left + account.waiting).saturating_sub(RESERVE);
        self.used = self.used - std::mem::replace(&mut account.charged, charged) + charged;
    }

    pub(super) fn plan(&self, account: &Account) -> TopUp {
        let free = self.limit.saturating_sub(self.used - account.charged);
        let window = RESERVE + (free.saturating_sub(self.limit / 2) / WINDOW_SHARE).min(MAX_WINDOW);
        let window = window.min((RESERVE + free).saturating_sub(account.waiting));
        TopUp { more: window.saturating_sub(account.left), window }
    }

    pub(super) fn commit(&mut self, ep: Ep, account: &mut Account, TopUp { more, window }: TopUp) {
        (account.left, account.low, account.is_owed_credit) =
            (account.left + more, MAX_COST.max(window / 2), false);
        self.recharge(account);
        account.is_starved = account.left < MAX_COST;
        if account.is_starved && !std::mem::replace(&mut account.is_listed, true) {
            self.starved.push_back(ep);
            self.warn(ep);
        }
        self.has_warned &= self.used > self.limit / 2;
    }

    #[cold]
    fn warn(&mut self, ep: Ep) {
        if !std::mem::replace(&mut self.has_warned, true) {
            warn_aloud(format_args!(
                "messages that wait for a receive have reached the limit of {} bytes, so endpoint {} must wait to send more; \
                 receive them, or raise UCT_TAG_BUDGET",
                self.limit,
                ep.index(),
            ));
        }
    }

    /// What an endpoint has left waiting stays, and now counts in full.
    pub(super) fn close(&mut self, account: &Account) {
        self.used = self.used - account.charged + account.waiting;
        self.departed += account.waiting;
    }

    /// Whether new peers must be refused, as each could leave its reserve behind.
    pub(crate) fn is_filled_by_departed(&self) -> bool {
        self.departed >= self.limit
    }

    /// Counts an active message that waits to be polled, and returns whether there is room for more.
    pub(crate) fn charge_deferred(&mut self, cost: usize) -> bool {
        (self.used, self.deferred) = (self.used + cost, self.deferred + cost);
        self.used <= self.limit || self.deferred <= RESERVE
    }

    /// Undoes that, and returns whether half of the room is free again.
    pub(crate) fn refund_deferred(&mut self, cost: usize) -> bool {
        (self.used, self.deferred) = (self.used - cost, self.deferred - cost);
        self.used <= self.limit / 2 || self.deferred == 0
    }
}

impl Core {
    /// Counts a message of `ep` that has begun to wait.
    #[inline]
    pub(crate) fn charge(&mut self, ep: Ep, cost: usize) {
        let budget = &mut self.tags.budget;
        match self.endpoints.get_mut(ep) {
            Some(endpoint) => {
                endpoint.tags.account.waiting += cost;
                budget.recharge(&mut endpoint.tags.account);
            }
            None => (budget.used, budget.departed) = (budget.used + cost, budget.departed + cost),
        }
    }

    /// Undoes that.
    #[inline]
    pub(crate) fn refund(&mut self, ep: Ep, cost: usize) {
        let budget = &mut self.tags.budget;
        match self.endpoints.get_mut(ep).map(|endpoint| &mut endpoint.tags.account) {
            Some(account) => {
                account.waiting -= cost;
                budget.recharge(account);
                if account.is_starved {
                    self.update(ep, |endpoint| endpoint.tags.account.is_owed_credit = true);
                    self.pump(ep);
                }
            }
            None => (budget.used, budget.departed) = (budget.used - cost, budget.departed - cost),
        }
        if !self.tags.budget.starved.is_empty() {
            self.relieve_starved();
        }
    }

    /// Gives what is free to the peers that have waited longest.
    #[cold]
    pub(crate) fn relieve_starved(&mut self) {
        for _ in 0..self.tags.budget.starved.len().min(self.tags.budget.free() / MAX_COST) {
            let Some(ep) = self.tags.budget.starved.pop_front() else { return };
            self.update(ep, |endpoint| {
                let account = &mut endpoint.tags.account;
                (account.is_listed, account.is_owed_credit) = (false, true);
            });
        }
    }
}
