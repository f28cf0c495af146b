//! The registration cache, with mock devices and under the allocator wrapper.

#![allow(unsafe_code)]

mod allocator;
mod buffers;
mod checkpoint;
mod invalidation;
mod limits;
mod lookups;
mod support;
mod threads;
