//! A registration cache, and RDMA through verbs.

mod domain;
#[cfg(test)]
#[path = "../../tests/fixtures/mod.rs"]
mod fixtures;
mod memlock;
mod rc;
pub mod rcache;
pub mod settings;
mod verbs;

pub use rc::Rc;
#[doc(hidden)] // For tests, and no part of the API.
pub use verbs::replace_libibverbs;
