//! The server's one port. The client calls it for the control connection, and again for each test.

use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uct::listener::{Answer, Call, Listener, Request};
use uct::settings::CONNECT_TIMEOUT;
use uct::{Ep, Error, Iface, Settings};

use crate::control::{Control, GREETING, PATIENCE, PeerGone, check_greeting};
use crate::note;
use crate::relay::Relay;

/// Scripts start both sides at once, so a refusal may only mean that the server is not up yet.
const SERVER_START: Duration = Duration::from_secs(2);
/// A client knows what it wants before it calls.
pub(crate) const FIRST_REQUEST: Duration = Duration::from_secs(5);
const BUSY: &[u8] = b"busy";

pub(crate) fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let name = host.trim().trim_start_matches('[').trim_end_matches(']');
    ensure!(name.matches(':').count() != 1, "{host} is no host name or address; give the port with -p");
    Ok((name, port).to_socket_addrs().with_context(|| format!("cannot resolve {host}"))?.collect())
}

/// Listens at the first of the addresses of `host` that it can.
pub(crate) fn listen(host: &str, port: u16, settings: &Settings) -> Result<Listener> {
    // A caller that stalls must not keep the next one waiting for long.
    let timeout = settings.get(&CONNECT_TIMEOUT).min(FIRST_REQUEST);
    let settings = settings.clone().with(&CONNECT_TIMEOUT, timeout)?;
    let mut failure = anyhow!("it has no address");
    for address in resolve(host, port)? {
        match Listener::bind(&address.to_string(), &settings) {
            Ok(listener) => return Ok(listener),
            Err(error) => failure = anyhow!("{}", error.cause()),
        }
    }
    Err(failure.context(format!("cannot listen on {host} port {port}")))
}

/// Waits for a client of this version, and returns its control connection.
pub(crate) fn next_client(
    listener: &mut Listener,
    settings: &Settings,
) -> Result<((Control, Relay), SocketAddr)> {
    loop {
        let mut iface = Relay::open_worker("tcp", settings)?;
        let request = drive(&mut iface, listener, None, |listener, _| Ok(listener.poll()))?;
        let from = request.peer_addr();
        let accepted = match check_greeting(request.data()) {
            Ok(()) => accept(request, &mut iface, None),
            Err(why) => {
                // It learns our version, to tell its user.
                let _ = request.reject(&GREETING);
                Err(why)
            }
        };
        match accepted {
            Ok(ep) => return Ok((Relay::start(iface, ep)?, from)),
            Err(why) => note(format_args!("dropped a connection from {from}: {why:#}")),
        }
    }
}

/// The other end of [`next_client`]. Returns the address that has answered, too.
pub(crate) fn reach_server(
    addresses: &[SocketAddr],
    settings: &Settings,
) -> Result<((Control, Relay), SocketAddr)> {
    let (mut iface, start) = (Relay::open_worker("tcp", settings)?, Instant::now());
    let is_refusal = |error: &anyhow::Error| error.downcast_ref() == Some(&Call::NOTHING_LISTENS);
    loop {
        let mut failure = anyhow!("it has no address");
        for &address in addresses {
            match call(address, &GREETING, &mut iface, settings) {
                Ok(ep) => return Ok((Relay::start(iface, ep)?, address)),
                Err(error)
                    if is_refusal(&failure) && matches!(error.downcast_ref(), Some(Error::Os { .. })) => {}
                Err(error) => failure = error,
            }
        }
        if failure.downcast_ref() == Some(&Error::TimedOut) {
            bail!(
                "no answer came within UCT_CONNECT_TIMEOUT; a firewall may drop the call, or the server is busy"
            );
        } else if !is_refusal(&failure) {
            return Err(failure);
        } else if start.elapsed() > SERVER_START {
            bail!("the call was refused, as nothing listens there");
        }
        sleep(Duration::from_millis(50));
    }
}

/// Calls the server with the private `data`, and returns the endpoint once it is up.
pub(crate) fn call(
    server: SocketAddr,
    data: &[u8],
    iface: &mut impl Iface,
    settings: &Settings,
) -> Result<Ep> {
    let mut call = Call::start(&server.to_string(), data, settings)?;
    match drive(iface, &mut call, None, |call, iface| Ok(call.poll(iface)?))? {
        Answer::Accepted { ep, .. } => Ok(ep),
        Answer::Rejected { reply, .. } if reply == BUSY => bail!("it is busy with another client"),
        Answer::Rejected { reply, .. } if reply.is_empty() => bail!("it has rejected the call"),
        Answer::Rejected { reply, .. } => {
            check_greeting(&reply).and(Err(anyhow!("it has rejected the call")))
        }
    }
}

/// Accepts the call that brings `ticket`, and rejects all before it.
pub(crate) fn await_call(
    listener: &mut Listener,
    ticket: &[u8],
    iface: &mut impl Iface,
    control: &Control,
) -> Result<Ep> {
    let start = Instant::now();
    let request = drive(iface, listener, Some(control), |listener, _| {
        ensure!(start.elapsed() < PATIENCE, "the peer did not call in time");
        Ok(match listener.poll() {
            Some(request) if request.data() != ticket => request.reject(BUSY).ok().and(None),
            request => request,
        })
    })?;
    accept(request, iface, Some(control))
}

fn accept(request: Request, iface: &mut impl Iface, control: Option<&Control>) -> Result<Ep> {
    // The caller knows better why it could not connect.
    let explain = |error| match error {
        Error::Limit { .. } | Error::Os { .. } => anyhow::Error::from(error),
        _ => PeerGone::Unreachable(error.to_string()).into(),
    };
    let mut accepting = request.accept(iface, &[]).map_err(explain)?;
    drive(iface, &mut accepting, control, |accepting, iface| accepting.poll(iface).map_err(explain))
}

/// Progresses `iface` until `step` gives a value, or `control` has the other side's last word.
fn drive<I: Iface, S: AsFd, T>(
    iface: &mut I,
    source: &mut S,
    control: Option<&Control>,
    mut step: impl FnMut(&mut S, &mut I) -> Result<Option<T>>,
) -> Result<T> {
    loop {
        if let Some(value) = step(source, iface)? {
            return Ok(value);
        }
        ensure!(!control.is_some_and(Control::has_given_up), PeerGone::HungUp);
        // The client speaks first, and only once both ends are up, so no message is missed.
        if iface.progress(|_, _| {}) == 0 && iface.arm() {
            let fds = [source.as_fd(), iface.as_fd()].into_iter().chain(control.map(AsFd::as_fd));
            let readable = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
            let timeout = control.and_then(|_| Timespec::try_from(PATIENCE).ok());
            // A failure to sleep only makes this loop spin.
            let _ = poll(&mut Vec::from_iter(fds.map(readable)), timeout.as_ref());
        }
    }
}
