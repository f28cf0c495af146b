//! Two ranks that `mpirun` or `srun` started. Rank 0 is the client, and rank 1 its server.
//!
//! In each, a thread that otherwise sleeps carries the control connection over a worker of its own. That finds a
//! way to the other rank, needs no agreed port, and lets no stranger in.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use uct::{AnyIface, Ep, Iface, Settings};
use uct_pmix::{Job, Peers};
use uct_tag::{Event, Filter, Tagged};

use crate::command::Options;
use crate::control::Control;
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
    let (control, socket) = UnixStream::pair()?;
    let relay = Relay::connect(&job, &settings, socket).context("cannot reach the other rank")?;

    thread::scope(|scope| {
        // The thread ends when this does, or the other rank's.
        let control = Control::new(control);
        let relay = scope.spawn(|| relay.run());
        job.barrier()?;
        // Its thread would only disturb the tests.
        drop(job);
        if let Some(cpus) = &options.cpus {
            host::pin(&[cpus.0[(rank as usize).min(cpus.0.len() - 1)]])?;
        }
        if rank == 0 {
            return client::run(options, Some(control));
        }
        server::serve_rank(options, settings, control);
        relay.join().expect("the relay does not panic")
    })
}

struct Relay {
    tagged: Tagged<AnyIface>,
    ep: Ep,
    socket: UnixStream,
}

impl Relay {
    fn connect(job: &Job, settings: &Settings, socket: UnixStream) -> Result<Self> {
        let mut tagged = Tagged::new(uct::open_with("auto", None, settings)?, settings);
        let mut peers = Peers::exchange(job, "perftest", tagged.iface().address())?;
        let ep = peers.ep(1 - job.rank(), |address| tagged.connect(address))?;
        loop {
            match tagged.poll() {
                Some(Event::Connected(_)) => return Ok(Self { tagged, ep, socket }),
                Some(Event::Failed(_, why)) => bail!(why),
                Some(_) => {}
                None => _ = tagged.wait(None)?,
            }
        }
    }

    /// Passes bytes both ways until either end hangs up, and then hangs up on the other.
    fn run(self) -> Result<()> {
        let Self { mut tagged, ep, mut socket } = self;
        let (mut bytes, mut is_open) = ([0; 4096], true);
        loop {
            let event = tagged.poll();
            while tagged.probe(Filter::ANY).is_some() {
                let len = tagged.recv_blocking(Filter::ANY, &mut bytes)?.len;
                // A hang-up shows when reading.
                let _ = socket.write_all(&bytes[..len]);
            }
            if let Some(Event::Closed(_) | Event::Failed(..)) = event {
                return Ok(());
            }
            // If a send or the close fails, the endpoint's last event follows.
            match is_open.then(|| recv(&socket, &mut bytes, RecvFlags::DONTWAIT)) {
                Some(Ok((len @ 1.., _))) => _ = tagged.send_blocking(ep, 0, &bytes[..len]),
                Some(Err(Errno::AGAIN | Errno::INTR)) if tagged.arm() => {
                    let _ = poll(
                        &mut [PollFd::new(&socket, PollFlags::IN), PollFd::new(&tagged, PollFlags::IN)],
                        None,
                    );
                }
                Some(Err(Errno::AGAIN | Errno::INTR)) => {}
                Some(_) => (_, is_open) = (tagged.close(ep), false),
                None => _ = tagged.wait(None)?,
            }
        }
    }
}
