//! The processes that were started together.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::TryRecvError;
use std::thread;

use uct_core::SetupError;

use crate::client::{Client, Fence, Found};
use crate::{arrival, launcher, sys};

const MAX_KEY: usize = 255;
const MAX_VALUE: usize = 64 << 10;

/// This process's place among those that were started together.
///
/// Under a launcher, `libpmix` runs a thread until this is dropped. Drop it before the process ends, which
/// [`std::process::exit`] does not do: a launcher takes any other end for a crash. Endpoints outlive it.
///
/// ```
/// let job = uct_pmix::Job::join()?;
/// job.publish("greeting", b"hello")?;
/// job.barrier()?;
/// assert_eq!(job.lookup(job.size() - 1, "greeting")?, b"hello");
/// # Ok::<(), uct::SetupError>(())
/// ```
#[derive(Debug)]
pub struct Job {
    client: Option<Client>,
    size: u32,
    published: RefCell<HashMap<CString, Vec<u8>>>,
    /// How many barriers were entered.
    barriers: Cell<u64>,
}

impl Job {
    /// Joins the launcher's job, or without a launcher makes a job of one.
    ///
    /// `libpmix` may change the environment as it starts, so call this before starting threads that read it.
    ///
    /// # Errors
    /// Under a launcher: if it offers no PMIx, `libpmix` cannot be loaded, its server does not answer, or this
    /// process has joined before.
    #[doc(alias = "PMIx_Init", alias = "MPI_Init")]
    pub fn join() -> Result<Self, SetupError> {
        Self::with(launcher::offers_pmix()?.then(Client::connect).transpose()?)
    }

    pub(crate) fn with(client: Option<Client>) -> Result<Self, SetupError> {
        let size = client.as_ref().map_or(Ok(1), size_of_job);
        let size = size.map_err(|why| SetupError::new("learn the size of the job", why))?;
        // Until a rank's first commit, Slurm holds back the polls of others and then logs a timeout.
        let committed = client.iter().filter(|client| client.is_under_slurm()).try_for_each(Client::commit);
        committed.map_err(|why| SetupError::new("join the job", why))?;
        Ok(Self { client, size, published: RefCell::default(), barriers: Cell::default() })
    }

    /// Whether a launcher started this process, if only as a job of one.
    pub fn is_launched(&self) -> bool {
        self.client.is_some()
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> u32 {
        self.client.as_ref().map_or(0, Client::rank)
    }

    /// The number of processes.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Lets every rank [look up](Self::lookup) `value` after the next [barrier](Self::barrier).
    ///
    /// # Errors
    /// If this rank has published `key` before, the key has a NUL or over 255 bytes, the value has over 64 KiB,
    /// or the launcher is gone.
    #[doc(alias = "PMIx_Put")]
    pub fn publish(&self, key: &str, value: &[u8]) -> Result<(), SetupError> {
        let publish = || {
            let (key, mut published) = (full_key(key)?, self.published.borrow_mut());
            if value.len() > MAX_VALUE {
                return Err(format!("its {} bytes are above the limit of {MAX_VALUE}", value.len()));
            }
            // Other ranks could go on seeing the first value.
            if published.contains_key(&key) {
                return Err("this rank has published it before".to_owned());
            }
            self.client.iter().try_for_each(|client| client.put(&key, value))?;
            published.insert(key, value.to_vec());
            Ok(())
        };
        publish().map_err(|why| SetupError::new(format!("publish {key:?}"), why))
    }

    /// What `rank` published under `key` before a barrier.
    ///
    /// # Errors
    /// If there is no such rank, the launcher is gone, or it has not found the value after 10 s.
    #[doc(alias = "PMIx_Get")]
    pub fn lookup(&self, rank: u32, key: &str) -> Result<Vec<u8>, SetupError> {
        let fail = |why| SetupError::new(format!("look up {key:?} of rank {rank}"), why);
        let key = full_key(key).map_err(fail)?;
        let found = match &self.client {
            _ if rank >= self.size => return Err(fail(format!("the last rank is {}", self.size - 1))),
            Some(client) if rank != client.rank() => client.get(rank, &key),
            _ => self.published.borrow().get(&key).cloned().map(Found::Bytes).ok_or("there is none".into()),
        };
        match found.map_err(|why| fail(why).with_remedy("publish it before a barrier"))? {
            Found::Bytes(value) => Ok(value),
            _ => Err(fail("its value is not bytes".to_owned())),
        }
    }

    /// Sleeps until every rank has entered the barrier. It has no time limit, unless Slurm has a PMIx older
    /// than 4.
    ///
    /// No iface progresses meanwhile. If a peer may still need one, use [`barrier_with`](Self::barrier_with).
    ///
    /// # Errors
    /// If the launcher is gone, or reports that a rank is.
    #[doc(alias = "PMIx_Fence", alias = "MPI_Barrier")]
    pub fn barrier(&self) -> Result<(), SetupError> {
        self.pass_barrier(None)
    }

    /// A [barrier](Self::barrier) that calls `meanwhile` over and over. That should progress, and sleep for no
    /// more than a few milliseconds, as the barrier's end wakes no iface.
    ///
    /// # Errors
    /// The same.
    pub fn barrier_with(&self, mut meanwhile: impl FnMut()) -> Result<(), SetupError> {
        self.pass_barrier(Some(&mut meanwhile))
    }

    fn pass_barrier(&self, mut meanwhile: Option<&mut dyn FnMut()>) -> Result<(), SetupError> {
        let Some(client) = &self.client else { return Ok(()) };
        let fail = |why| SetupError::new("pass a barrier", why);
        let (size, number) = (self.size, self.barriers.replace(self.barriers.get() + 1));
        let enter = |is_cancelled: &AtomicBool| {
            arrival::wait_for_all(client, size, number, is_cancelled).and_then(|()| client.fence())
        };
        let fence = match &mut meanwhile {
            _ if !(client.is_under_slurm() && client.can_poll()) => client.fence(),
            Some(meanwhile) => on_another_thread(enter, meanwhile),
            None => enter(&AtomicBool::new(false)),
        };
        let Fence(outcome) = fence.map_err(fail)?;
        let status = loop {
            match (outcome.try_recv(), &mut meanwhile) {
                (Err(TryRecvError::Empty), Some(meanwhile)) => meanwhile(),
                (ended, _) => break ended.or_else(|_| outcome.recv()).expect("a fence sends its outcome"),
            }
        };
        client.check(status).map_err(fail).map_err(|error| match status {
            sys::TIMEOUT if client.is_under_slurm() => {
                error.with_remedy("give srun a larger SLURM_PMIX_TIMEOUT, in seconds, or use PMIx 4 or later")
            }
            _ => error,
        })
    }
}

/// Runs `enter`, which blocks, and calls `meanwhile` until it returns. A panic in that cancels it.
fn on_another_thread(
    enter: impl FnOnce(&AtomicBool) -> Result<Fence, String> + Send,
    meanwhile: &mut dyn FnMut(),
) -> Result<Fence, String> {
    let is_cancelled = AtomicBool::new(false);
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || enter(&is_cancelled));
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        while !thread.is_finished() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(&mut *meanwhile)) {
                is_cancelled.store(true, Relaxed);
                resume_unwind(panic);
            }
        }
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn size_of_job(client: &Client) -> Result<u32, String> {
    match client.get(sys::RANK_WILDCARD, sys::JOB_SIZE)? {
        Found::Number(size) if client.rank() < size => Ok(size),
        _ => Err(format!("the launcher gives none that holds rank {}", client.rank())),
    }
}

/// The prefix keeps clear of PMIx's own keys, and of those of an MPI library in the same process.
fn full_key(key: &str) -> Result<CString, String> {
    if key.len() > MAX_KEY {
        return Err(format!("the key's {} bytes are above the limit of {MAX_KEY}", key.len()));
    }
    CString::new(format!("uct.{key}")).map_err(|_| "the key has a NUL in it".to_owned())
}
