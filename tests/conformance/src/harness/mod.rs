//! Runs each case, and each of its peers, as a new process of the test binary.
//!
//! The `#[test]` function only supervises. The case leads a process group of its own, which is killed when the
//! case ends or runs out of time, and each process dies with its parent.

mod channel;
mod fork;
mod peer;
mod scale;
mod seccomp;

use std::cell::Cell;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Stdio, exit};
use std::time::Duration;
use std::{env, io, thread};

pub use channel::Channel;
pub(crate) use fork::fork;
pub use peer::{Peer, Role};
use rustix::process::{
    Signal, kill_current_process_group, kill_process_group, set_parent_process_death_signal,
};
pub use scale::{repeats, scaled};
pub use seccomp::deny_call;
use uct_core::{Attributes, Features, Settings, Tx};

use crate::{Node, Subject};

/// Tells a process which role it plays. The case itself is role 0.
const ROLE: &str = "CONFORMANCE_ROLE";
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// What a case starts its processes and ifaces with. Its methods panic where they fail.
///
/// Only what a case writes to standard error is shown.
#[derive(Debug)]
pub struct Test {
    name: &'static str,
    pub(crate) subject: Subject,
    role: usize,
    roles_declared: Cell<usize>,
    parent: Channel,
}

/// Behind [`case!`](crate::case). `path` is that of an item inside the test function.
pub fn run(path: &'static str, subject: Subject, body: fn(&Test)) {
    let name = path.split_once("::").and_then(|(_crate, rest)| rest.rsplit_once("::")).expect("a path").0;
    let Ok(role) = env::var(ROLE) else { return supervise(name) };
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    let parent = Channel::from_stdin();
    // This fails if the parent died too early for the signal.
    parent.signal();
    let test = Test { name, subject, role: role.parse().unwrap(), roles_declared: Cell::new(0), parent };
    let _ = catch_unwind(AssertUnwindSafe(|| {
        if test.subject.optional
            && test.role == 0
            && let Err(error) = test.subject.open(&test.subject.settings)
        {
            test.skip(&error.to_string());
        }
        body(&test);
        assert_eq!(test.role, 0, "a peer did not come to its role");
        test.conclude("");
    }));
    // A panic in any process ends them all, so that none waits for it in vain.
    let _ = kill_current_process_group(Signal::KILL);
    exit(1);
}

fn supervise(name: &str) {
    let limit = scaled(TIME_LIMIT);
    let mut case = Peer::start(name, 0, |command| _ = command.process_group(0).stderr(Stdio::piped()));
    let mut stderr = case.child.stderr.take().expect("it was piped");
    let output = thread::spawn(move || {
        let mut bytes = Vec::new();
        stderr.read_to_end(&mut bytes).map(|_| bytes)
    });
    let verdict = case.recv_within(limit);
    // The leader is not yet reaped, so the number is still this group's.
    let _ = kill_process_group(case.pid(), Signal::KILL);
    let status = case.child.wait().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.join().unwrap().unwrap()));
    match verdict {
        Ok(why) if why.is_empty() => {}
        // The test runner captures `eprintln!`, but not this.
        Ok(why) => _ = io::stderr().write_all(&[b"SKIPPED ", name.as_bytes(), b": ", &why, b"\n"].concat()),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("it took more than {limit:?}"),
        Err(_) => panic!("it failed as told above, or crashed ({status})"),
    }
}

impl Test {
    /// Declares what a peer does, given the channel to the case.
    ///
    /// A peer runs the case from the top until it comes to its role, plays that and exits. So declare roles
    /// before doing anything else.
    pub fn role(&self, body: impl FnOnce(&Channel)) -> Role {
        self.roles_declared.set(self.roles_declared.get() + 1);
        if self.roles_declared.get() == self.role {
            body(&self.parent);
            exit(0);
        }
        Role { test: self.name, number: self.roles_declared.get() }
    }

    /// Opens an iface.
    #[track_caller]
    pub fn node(&self) -> Node {
        self.node_with(&self.subject.settings)
    }

    /// Opens an iface with other settings than the subject's.
    #[track_caller]
    pub fn node_with(&self, settings: &Settings) -> Node {
        Node::new(self.subject.open(settings).unwrap())
    }

    /// The attributes of the transport.
    pub fn attributes(&self) -> Attributes {
        self.node().attributes().clone()
    }

    /// Skips the case unless the transport has `features`. Call it before declaring roles.
    pub fn needs(&self, features: Features) {
        if self.role == 0 && !self.attributes().features.contains(features) {
            let names: Vec<_> = features.iter_names().map(|(name, _)| name).collect();
            self.skip(&format!("it needs {}, which {} lacks", names.join(" and "), self.subject.name));
        }
    }

    /// Ends the case as skipped. Call it before declaring roles.
    pub fn skip(&self, why: &str) -> ! {
        assert!(self.role == 0 && !why.is_empty(), "only the case itself can skip, and it must say why");
        self.conclude(why)
    }

    /// Whether this process is one of the case's peers.
    pub fn is_peer(&self) -> bool {
        self.role != 0
    }

    fn conclude(&self, why_skipped: &str) -> ! {
        self.parent.send(why_skipped.as_bytes());
        exit(0)
    }
}
