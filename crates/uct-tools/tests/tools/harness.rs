//! Runs a program within a time limit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const PERFTEST: &str = env!("CARGO_BIN_EXE_uct-perftest");
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Every `--local` run spins on the same two CPUs, so tests take turns.
pub(crate) fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

/// Says so past the test runner, which hides what a passing test gives to `eprintln!`.
pub(crate) fn skip(why: &str) {
    io::stderr().write_all(format!("skipped: {why}\n").as_bytes()).unwrap();
}

/// The transports of this build, less those that need a device or a permission which this machine lacks.
pub(crate) fn usable_transports() -> impl Iterator<Item = &'static str> {
    uct::transports().iter().copied().filter(|&name| {
        ["self", "posix"].contains(&name)
            || uct::open(name).inspect_err(|why| skip(&format!("{name}: {why}"))).is_ok()
    })
}

pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < TIME_LIMIT, "timed out waiting for {what}");
        sleep(Duration::from_millis(2));
    }
}

pub(crate) fn command(words: &str) -> Command {
    let mut command = Command::new(PERFTEST);
    command.args(words.split_whitespace());
    command
}

pub(crate) fn perftest(words: &str) -> Ended {
    run(&mut command(words))
}

pub(crate) fn run(command: &mut Command) -> Ended {
    Running::start(command).end()
}

/// A process, which is killed if the test ends first.
pub(crate) struct Running {
    pub(crate) child: Child,
    command: String,
    folder: TempDir,
    start: Instant,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        let start = Instant::now();
        let child = command.stdin(Stdio::null()).stdout(file("out")).stderr(file("err")).spawn().unwrap();
        Self { child, command: format!("{command:?}"), folder, start }
    }

    pub(crate) fn printed(&self, stream: &str) -> String {
        fs::read_to_string(self.folder.path().join(stream)).unwrap()
    }

    pub(crate) fn end(mut self) -> Ended {
        let status = eventually(&self.command, || self.child.try_wait().unwrap());
        let (out, err) = (self.printed("out"), self.printed("err"));
        Ended { command: self.command.clone(), code: status.code(), out, err, took: self.start.elapsed() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) command: String,
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
    pub(crate) took: Duration,
}

impl Ended {
    #[track_caller]
    pub(crate) fn succeeded(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}: {}", self.command, self.err);
        &self.out
    }

    #[track_caller]
    pub(crate) fn results(&self) -> Vec<Value> {
        self.succeeded().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn result(&self) -> Value {
        let [result] = self.results().try_into().unwrap();
        result
    }

    /// Asserts that it failed with one line, which has `words` in it.
    #[track_caller]
    pub(crate) fn failed_with(&self, words: &str) {
        assert!(matches!(self.code, Some(1 | 2)), "{self:?}");
        assert!(self.err.lines().count() == 1 && self.err.contains(words), "no {words:?} in {self:?}");
    }
}

pub(crate) fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// Each test over a transport, with each layout that it has.
pub(crate) fn tests_and_layouts() -> Vec<(&'static str, &'static str)> {
    let groups: [(&[_], &[_]); 3] = [
        (&["am_lat", "am_bw"], &["short", "shortiov", "bcopy", "zcopy"]),
        (&["put_lat", "put_bw", "get", "get_bw"], &["short", "bcopy", "zcopy"]),
        (&ATOMICS, &["short"]),
    ];
    let pairs = |(tests, layouts): (&[&'static str], &[&'static str])| -> Vec<_> {
        tests.iter().flat_map(|&test| layouts.iter().map(move |&layout| (test, layout))).collect()
    };
    groups.into_iter().flat_map(pairs).collect()
}

pub(crate) const TAG_TESTS: [&str; 4] = ["tag_lat", "tag_bw", "tag_sync_lat", "tag_sync_bw"];
pub(crate) const ATOMICS: [&str; 5] = ["add_lat", "add_mr", "fadd", "swap", "cswap"];
