//! Rank, size and address exchange for programs that `mpirun` or `srun` starts.
//!
//! A process joins its [`Job`] through PMIx, whose library is loaded only under a launcher. Started alone, it
//! is a job of one. [`Peers`] turns ranks into endpoints, and connects each on first use.
//!
//! ```
//! use uct::Iface;
//! use uct_pmix::{Job, Peers};
//!
//! let job = Job::join()?;
//! let mut iface = uct::open("posix")?;
//! let mut peers = Peers::exchange(&job, "main", iface.address())?;
//!
//! let next = (job.rank() + 1) % job.size();
//! let ep = peers.ep(next, |address| iface.connect(address))?;
//! assert_eq!(peers.rank(ep), Some(next));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arrival;
mod client;
mod job;
mod launcher;
mod peers;
mod sys;
#[cfg(test)]
mod tests;

pub use job::Job;
pub use peers::Peers;
