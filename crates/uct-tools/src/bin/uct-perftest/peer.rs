//! The client's other side: a server, another rank, or a process of its own.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use uct::Settings;

use crate::command::Options;
use crate::control::{Control, Message};
use crate::host;

/// Scripts start both sides at once, so a refusal may only mean that the server is not up yet.
const SERVER_START: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) control: Control,
    child: Option<Child>,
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
            command.spawn().map(|child| Self { control: Control::new(ours), child: Some(child) })
        };
        start().context("cannot start the peer process")
    }

    pub(crate) fn connect(host: &str, port: u16, only_ipv6: bool) -> Result<Self> {
        let mut addresses = resolve(host, port)?;
        addresses.retain(|address| address.is_ipv6() || !only_ipv6);
        ensure!(!addresses.is_empty(), "{host} has no IPv6 address");
        let reach = || {
            let stream = dial(&addresses)?;
            tune(&stream)?;
            let control = Control::new(stream);
            control.greet().map(|()| control.into())
        };
        reach().with_context(|| format!("cannot reach a server at {host} port {port}"))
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
        Self { control, child: None }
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

pub(crate) fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let name = host.trim().trim_start_matches('[').trim_end_matches(']');
    ensure!(name.matches(':').count() != 1, "{host} is no host name or address; give the port with -p");
    Ok((name, port).to_socket_addrs().with_context(|| format!("cannot resolve {host}"))?.collect())
}

/// Sends small messages at once, and notices a host that has vanished.
pub(crate) fn tune(stream: &TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    rustix::net::sockopt::set_socket_keepalive(stream, true)?;
    rustix::net::sockopt::set_tcp_keepidle(stream, Duration::from_secs(30))?;
    Ok(rustix::net::sockopt::set_tcp_keepintvl(stream, Duration::from_secs(5))?)
}

fn dial(addresses: &[SocketAddr]) -> std::io::Result<TcpStream> {
    let start = Instant::now();
    loop {
        let mut failure = ErrorKind::AddrNotAvailable.into();
        for address in addresses {
            match TcpStream::connect_timeout(address, CONNECT_TIMEOUT) {
                Ok(stream) => return Ok(stream),
                Err(_) if std::io::Error::kind(&failure) == ErrorKind::ConnectionRefused => {}
                Err(error) => failure = error,
            }
        }
        if failure.kind() != ErrorKind::ConnectionRefused || start.elapsed() > SERVER_START {
            return Err(failure);
        }
        sleep(Duration::from_millis(50));
    }
}
