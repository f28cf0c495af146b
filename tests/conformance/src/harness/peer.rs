//! Starts, stops and kills the processes of a case.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{Channel, ROLE, TIME_LIMIT, scaled};

/// Something for a peer to do, from [`Test::role`](super::Test::role). Any number of peers can play it.
#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub(super) test: &'static str,
    pub(super) number: usize,
}

impl Role {
    /// Starts a process that plays it.
    pub fn spawn(self) -> Peer {
        self.spawn_with(|_| {})
    }

    /// The same, after `prepare` has changed its environment, user or namespaces.
    pub fn spawn_with(self, prepare: impl FnOnce(&mut Command)) -> Peer {
        assert!(std::env::var(ROLE).is_ok_and(|role| role == "0"), "declare all roles before spawning any");
        Peer::start(self.test, self.number, prepare)
    }
}

/// Another process. It derefs to the channel to it, and dropping it kills it.
#[derive(Debug)]
pub struct Peer {
    pub(super) child: Child,
    channel: Channel,
}

impl Peer {
    pub(super) fn start(test: &str, role: usize, prepare: impl FnOnce(&mut Command)) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut command = Command::new(this_program());
        command.args([test, "--exact", "--include-ignored", "--nocapture", "--test-threads=1"]);
        command.env(ROLE, role.to_string()).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        prepare(&mut command);
        let peer = Self { child: command.spawn().expect("the test binary starts"), channel: Channel(ours) };
        drop(command);
        let started = peer.recv_within(scaled(TIME_LIMIT));
        assert!(started.is_ok(), "the test {test} did not start: use `case!` directly in a #[test] function");
        peer
    }

    /// Its process id.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Sends it `SIGKILL`, and waits until it is dead.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends it `SIGSTOP`, and waits until it has stopped.
    pub fn stop(&self) {
        kill_process(self.pid(), Signal::STOP).unwrap();
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::STOPPED).unwrap();
    }

    /// Sends it `SIGCONT`.
    pub fn resume(&self) {
        kill_process(self.pid(), Signal::CONT).unwrap();
    }

    /// Waits until it has played its role to the end.
    #[track_caller]
    pub fn join(mut self) {
        let status = self.child.wait().unwrap();
        assert!(status.success(), "the peer ended with {status}");
    }
}

impl Deref for Peer {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Unlike the binary's path, the link still works after a rebuild. But under valgrind it leads to valgrind.
fn this_program() -> PathBuf {
    let under_valgrind = std::env::var("LD_PRELOAD").is_ok_and(|list| list.contains("vgpreload"));
    if under_valgrind { std::env::current_exe().unwrap() } else { "/proc/self/exe".into() }
}
