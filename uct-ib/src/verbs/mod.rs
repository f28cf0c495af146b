//! `libibverbs`: its functions, the choice of a port, and an owner for each kind of object.
//!
//! An owner keeps its parents alive. In the child of a fork it gives [`Error::Forked`](uct_core::Error), and
//! its drop does nothing.

mod address;
mod choice;
mod context;
mod cq;
mod events;
mod library;
mod mr;
mod mw;
mod owned;
mod partition;
mod port;
mod qp;
mod srq;
mod status;
mod survey;
pub(crate) mod sys;
mod window_check;

pub(crate) use address::QpAddress;
pub(crate) use context::Pd;
pub(crate) use cq::Cq;
pub(crate) use events::Failure;
pub use library::replace_libibverbs;
pub(crate) use mr::Mr;
pub(crate) use mw::{Binding, MAX_WINDOW, Mw};
pub use partition::Partition;
pub(crate) use port::{Atomics, Port};
pub(crate) use qp::{Patience, Qp};
pub(crate) use srq::Srq;
pub(crate) use status::completion_error;
pub(crate) use window_check::windows_work;
