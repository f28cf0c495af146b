//! C programs on the provider, through the system's libfabric and Open MPI. A test that lacks either says that it was skipped.

mod fabric;
mod mpi;
#[path = "../../../../tests/support/mpirun.rs"]
mod mpirun;
#[path = "../../../../tests/support/netns.rs"]
mod netns;
mod program;
