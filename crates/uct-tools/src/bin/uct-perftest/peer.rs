//! The client's other side: a server, another rank, or a process of its own.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::control::{Control, Message};

/// Scripts start both sides at once, so a refusal may only mean that the server is not up yet.
const SERVER_START: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) control: Control,
    child: Option<Child>,
}

impl Peer {
    /// Starts this program again on `cpu`, with the control connection as its standard input.
    pub(crate) fn spawn(cpu: usize) -> Result<Self> {
        let start = || {
            let (ours, theirs) = UnixStream::pair()?;
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(["--peer", "-c", &cpu.to_string()])
                .stdin(OwnedFd::from(theirs))
                .stdout(Stdio::null());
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
        if let Some(child) = &mut self.child {
            // Both fail only if it has ended already.
            let _ = (child.kill(), child.wait());
        }
    }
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
