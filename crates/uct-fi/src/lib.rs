//! The libfabric provider `uct`. It has no Rust API: libfabric loads `libuct-fi.so`, and `docs/mpi.md` says how to use that.
//!
//! | Module | Holds |
//! |---|---|
//! | `sys` | libfabric's types and numbers |
//! | `abi` | the functions that C calls, which check its pointers and pass on Rust values |
//! | `offer` | what the provider can do, and which hints it meets |
//! | `domain` | all objects of one domain, and their progress |
//! | `endpoint` | one worker, and the translation of each operation to a raw request |

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the provider's tables and keys assume 64-bit pointers");

mod abi;
mod address_vector;
mod completion;
mod domain;
mod endpoint;
mod errno;
mod log;
mod memory;
mod offer;
mod sys;
mod wakeup;
