//! Checks on the evidence that `tests/README.md` gives.

mod defects;
#[path = "../../../support/netns.rs"]
mod netns;
