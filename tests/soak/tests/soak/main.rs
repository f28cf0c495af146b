//! Checks on the evidence that `docs/reliability.md` gives.

mod defects;
mod page;
