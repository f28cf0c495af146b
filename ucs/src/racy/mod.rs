//! Memory that another process, thread or device may write at any moment.
//!
//! A Rust slice promises that its bytes hold still, so none is ever made of such memory. [`Racy`] and
//! [`RacyMut`] stand in for slices: they check bounds and copy, and a race can only garble the bytes copied.

mod copy;
mod memory;
mod view;
mod word;

pub use copy::{STREAM_FROM, prefetch_for_write, prefetch_takes_lines, stream_threshold};
pub use memory::Memory;
pub use view::{Racy, RacyMut};
pub use word::RacyWord;
