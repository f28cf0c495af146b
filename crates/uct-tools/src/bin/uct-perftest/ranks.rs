//! Two ranks that `mpirun` or `srun` started. Rank 0 is the client, and rank 1 its server.
//!
//! A [`Relay`] carries the control connection. Its worker finds a way to the other rank, needs no agreed port, and lets
//! no stranger in.

use anyhow::{Context, Result, ensure};
use uct::{Event, Iface, Settings};
use uct_pmix::{Job, Peers};

use crate::command::Options;
use crate::control::Control;
use crate::relay::Relay;
use crate::{client, host, server};

/// The job that this process is to be a rank of, if any.
pub(crate) fn job(options: &Options) -> Result<Option<Job>> {
    if options.mpi == Some(false) || options.host.is_some() || options.local || options.bind.is_some() {
        ensure!(options.mpi != Some(true), "-P 1 cannot be used with a host, --local or --bind");
        return Ok(None);
    }
    let job = Job::join()?;
    let is_wanted = job.is_launched() && (job.size() > 1 || options.is_server());
    Ok((is_wanted || options.mpi == Some(true)).then_some(job))
}

/// Only rank 0 reports a failure that both know of: the launcher would kill it for the other's status first.
pub(crate) fn run(job: Job, options: &Options) -> Result<()> {
    let (rank, size) = (job.rank(), job.size());
    if size != 2 {
        ensure!(
            rank > 0,
            "a job must have 2 ranks, not {size}: use `mpirun -n 2`, or -P 0 to ignore the launcher"
        );
        return Ok(());
    }
    // The client warns of unknown names.
    let (settings, _) = Settings::from_env(&uct_tag::settings::schema())?;
    let (control, _relay) = connect(&job, &settings).context("cannot reach the other rank")?;
    job.barrier()?;
    // Its thread would only disturb the tests.
    drop(job);
    let [client_cpus, server_cpus] = host::deal(&options.chosen_cpus());
    host::pin_to_first(if rank == 0 { &client_cpus } else { &server_cpus })?;
    if rank == 0 {
        return client::run(options, Some(control));
    }
    server::serve_rank(options, settings, control, server_cpus);
    Ok(())
}

fn connect(job: &Job, settings: &Settings) -> Result<(Control, Relay)> {
    let mut iface = Relay::open_worker("auto", settings)?;
    let mut peers = Peers::exchange(job, "perftest", iface.address())?;
    let ep = peers.ep(1 - job.rank(), |address| iface.connect(address))?;
    let mut outcome = None;
    // Nothing is said before the barrier, so no message is missed.
    while outcome.is_none() {
        let work = iface.progress(|_, event| match event {
            Event::Connected(_) => outcome = Some(Ok(())),
            Event::Failed(_, why) => outcome = Some(Err(why)),
            _ => {}
        });
        if work == 0 {
            iface.wait(None)?;
        }
    }
    outcome.transpose()?;
    Relay::start(iface, ep)
}
