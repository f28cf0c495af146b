//! A registration cache, and RDMA through verbs.
