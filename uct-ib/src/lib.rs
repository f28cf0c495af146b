//! A registration cache, and RDMA through verbs.

pub mod settings;
mod verbs;
