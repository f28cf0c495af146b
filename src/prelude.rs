//! The traits that bring the calls, and the names that most programs use: `use uct::prelude::*;`.
//!
//! With it, `as_bytes` and `as_mut_bytes` turn a slice of any [`Plain`](crate::Plain) type into one for the calls on bytes.

pub use zerocopy::IntoBytes as _;

pub use crate::tag::{Delivery, Filter};
pub use crate::{
    AnyError, Domain as _, Iface as _, IfaceExt as _, Rights, SharedVec, Transport as _, Tx as _,
};
