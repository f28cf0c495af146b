//! `libibverbs`: its functions, the choice of a port, and an owner for each kind of object.
//!
//! An owner keeps its parents alive. In the child of a fork it gives [`Error::Forked`](uct_core::Error), and
//! its drop does nothing.

mod address;
mod choice;
mod context;
mod cq;
mod library;
mod mr;
mod owned;
mod port;
mod qp;
mod srq;
mod survey;
pub(crate) mod sys;

pub(crate) use address::QpAddress;
pub(crate) use context::Pd;
pub(crate) use cq::Cq;
pub(crate) use mr::Mr;
pub(crate) use port::{Atomics, Port};
pub(crate) use qp::Qp;
pub(crate) use srq::Srq;
