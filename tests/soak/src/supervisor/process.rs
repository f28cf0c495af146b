//! A member, as its supervisor holds it.

use std::fs;
use std::process::{Child, Command};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::AS_MEMBER;
use crate::control::{Addresses, Channel};
use crate::netns::Host;

/// Dropping it kills it.
pub(super) struct Process {
    child: Child,
    pub(super) channel: Channel,
    /// Known once it has opened its ifaces.
    pub(super) addresses: Option<Addresses>,
}

impl Process {
    pub(super) fn start(host: Option<&Host>) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        // Unlike the binary's path, this still works after a rebuild.
        let mut command = Command::new("/proc/self/exe");
        if let Some(host) = host {
            host.adopt(&mut command);
        }
        let child = command.arg(AS_MEMBER).stdin(theirs.0).spawn()?;
        Ok(Self { child, channel, addresses: None })
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub(super) fn wait(&mut self) -> Result<std::process::ExitStatus> {
        Ok(self.child.wait()?)
    }

    /// `sysv` leaves a segment if it is killed between making and marking it. Returns how many there were.
    pub(super) fn remove_segments(&self) -> Result<u64> {
        let (pid, mut removed) = (self.child.id().to_string(), 0);
        for row in fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default().lines() {
            if let ["0", id, _mode, _size, creator, _user, "0", ..] =
                Vec::from_iter(row.split_whitespace())[..]
                && creator == pid
            {
                ensure!(Command::new("ipcrm").args(["-m", id]).status()?.success(), "segment {id} stays");
                removed += 1;
            }
        }
        Ok(removed)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
