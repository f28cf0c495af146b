//! The part of libfabric's ABI that the provider uses. It is the same from 1.17 to 2.6, where structures only grow at their ends.

mod numbers;
mod types;

pub(crate) use numbers::*;
pub(crate) use types::*;
