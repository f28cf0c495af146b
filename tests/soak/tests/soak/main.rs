//! Checks on the evidence that `docs/reliability.md` gives.

mod defects;
#[path = "../../../support/netns.rs"]
mod netns;
mod page;
