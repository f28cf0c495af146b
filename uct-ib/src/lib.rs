//! A registration cache, and RDMA through verbs.

mod domain;
mod rc;
pub mod rcache;
pub mod settings;
mod verbs;

pub use rc::Rc;
