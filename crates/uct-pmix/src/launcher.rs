//! What the environment tells of who started this process.

use std::env;

use uct_core::SetupError;

/// Every PMIx server sets both.
const PMIX: [&str; 2] = ["PMIX_NAMESPACE", "PMIX_RANK"];
/// The size of the job under `srun`, MPICH's launcher and Open MPI's. A batch script itself has none of them.
const SIZES: [&str; 3] = ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"];

/// The version of the launcher's PMIx server, or nothing.
pub(crate) fn server_version() -> String {
    env::var("PMIX_VERSION").unwrap_or_default()
}

/// Whether a launcher offers PMIx. One that started several processes without it is an error, since each
/// would take itself for the whole job.
pub(crate) fn offers_pmix() -> Result<bool, SetupError> {
    if PMIX.iter().any(|name| env::var_os(name).is_some()) {
        return Ok(true);
    }
    for name in SIZES {
        if let Some(size) = env::var_os(name).filter(|size| size != "1") {
            let why = format!("{name} is {}, but the launcher offers no PMIx", size.display());
            return Err(SetupError::new("join the job", why)
                .with_remedy("use `srun --mpi=pmix` or Open MPI's mpirun"));
        }
    }
    Ok(false)
}
