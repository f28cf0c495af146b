//! Stands in on processors that the guard was not written for.

use ucs::racy::{Racy, RacyMut};
use uct_core::{Result, SetupError};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Guard {}

impl Guard {
    pub(crate) fn install() -> Result<Self, SetupError> {
        Err(SetupError::new("guard against SIGBUS", "the guard exists only for x86-64 and aarch64")
            .with_remedy("use posix or cma, or set UCT_XPMEM_GUARD=no and die with a peer that crashes"))
    }

    pub(super) fn copy(self, _: RacyMut<'_>, _: Racy<'_>, _: Racy<'_>) -> Result<()> {
        match self {}
    }

    pub(super) fn compare_swap(self, _: RacyMut<'_>, _: u64, _: u64) -> Result<u64> {
        match self {}
    }
}
