//! The client's other side: a server, another rank, or a process of its own.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use uct::Settings;

use crate::command::Options;
use crate::control::{Control, Message};
use crate::partner::{Partner, Way};
use crate::relay::Relay;
use crate::{host, port};

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) control: Control,
    way: Way,
    child: Option<Child>,
    _relay: Option<Relay>,
}

impl Peer {
    /// Starts this program again, with the control connection as its standard input. With no `cpus`, it has ours.
    pub(crate) fn spawn(args: &[&str], cpus: &[usize]) -> Result<Self> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(std::env::current_exe()?);
            command.args(args).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
            if !cpus.is_empty() {
                command.arg("-c").arg(Vec::from_iter(cpus.iter().map(usize::to_string)).join(","));
            }
            let child = Some(command.spawn()?);
            io::Result::Ok(Self { control: Control::new(ours), way: Way::Addresses, child, _relay: None })
        };
        start().context("cannot start the peer process")
    }

    pub(crate) fn connect(host: &str, port: u16, only_ipv6: bool, settings: &Settings) -> Result<Self> {
        let mut addresses = port::resolve(host, port)?;
        addresses.retain(|address| address.is_ipv6() || !only_ipv6);
        ensure!(!addresses.is_empty(), "{host} has no IPv6 address");
        let ((control, relay), server) = port::reach_server(&addresses, settings)
            .with_context(|| format!("cannot reach a server at {host} port {port}"))?;
        Ok(Self { control, way: Way::Call(server, settings.clone()), child: None, _relay: Some(relay) })
    }

    pub(crate) fn partner(&self) -> Partner<'_> {
        Partner { control: &self.control, way: &self.way }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    pub(crate) fn kill(&mut self) {
        // It fails only if the process has ended already.
        let _ = self.child.as_mut().map(Child::kill);
    }

    /// Lets the other side end in good order.
    pub(crate) fn dismiss(mut self) -> Result<()> {
        self.control.send(&Message::Bye)?;
        if let Some(child) = &mut self.child {
            let status = child.wait().context("cannot wait for the peer process")?;
            ensure!(status.success(), "the peer process ended with {status}");
        }
        Ok(())
    }
}

impl From<Control> for Peer {
    fn from(control: Control) -> Self {
        Self { control, way: Way::Addresses, child: None, _relay: None }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.as_mut().map(Child::wait);
    }
}

/// The other end of [`Peer::spawn`]: runs `serve`, and leaves it to the parent to report any failure.
pub(crate) fn serve_parent(
    options: &Options,
    serve: impl FnOnce(&Control, Settings) -> Result<()>,
) -> Result<()> {
    // If the parent has died already, the control connection says so.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let control = Control::new(io::stdin().as_fd().try_clone_to_owned()?);
    let run = || {
        options.cpus.iter().try_for_each(|cpus| host::pin(&cpus.0))?;
        // The parent has warned of unknown names.
        let (settings, _) = Settings::from_env(&uct_tag::settings::schema())?;
        serve(&control, settings)
    };
    if let Err(error) = run() {
        control.settle(error);
        std::process::exit(1);
    }
    Ok(())
}
