//! Carries the control connection over a worker of its own, on a thread that otherwise sleeps.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use uct::settings::{Entry, LINGER, NET_DEVICES, TCP_PORT_RANGE};
use uct::{AnyIface, Ep, Error, Event, Iface, Settings, Tx};

use crate::control::Control;

/// How long the last words may take to leave.
const FAREWELL: Duration = Duration::from_secs(2);

/// Hangs up when it is dropped, once what was sent has left.
#[derive(Debug)]
pub(crate) struct Relay {
    socket: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// A worker for a relay. It leaves the ports that the user has set aside to the tests.
    pub(crate) fn open_worker(transport: &str, settings: &Settings) -> Result<AnyIface> {
        let settings = TCP_PORT_RANGE.apply(settings.clone(), "any")?.with(&LINGER, FAREWELL)?;
        // A test over shared memory needs none of the devices that were named. Any other says what is wrong with them.
        let anywhere = NET_DEVICES.apply(settings.clone(), "all")?;
        Ok(uct::open_with(transport, None, &settings)
            .or_else(|_| uct::open_with(transport, None, &anywhere))?)
    }

    pub(crate) fn start(iface: AnyIface, ep: Ep) -> Result<(Control, Self)> {
        let (socket, far_end) = UnixStream::pair()?;
        let control = Control::new(socket.try_clone()?);
        let thread = thread::Builder::new().spawn(move || pass_bytes(iface, ep, &far_end))?;
        Ok((control, Self { socket, thread: Some(thread) }))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // A panic of the thread has been printed.
        let _ = (self.socket.shutdown(Shutdown::Both), self.thread.take().map(JoinHandle::join));
    }
}

/// Passes bytes both ways until either end hangs up.
fn pass_bytes(mut iface: AnyIface, ep: Ep, mut socket: &UnixStream) {
    let (mut bytes, mut unsent, mut has_ended) = ([0; 1024], 0, false);
    loop {
        let work = iface.progress(|_, event| match event {
            // A hang-up shows when reading.
            Event::Message(message) => _ = socket.write_all(&message.payload.to_vec()),
            Event::Closed(_) | Event::Failed(..) => has_ended = true,
            _ => {}
        });
        if has_ended {
            return;
        }
        if unsent == 0 {
            match recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
                Ok((len @ 1.., _)) => unsent = len,
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ => return,
            }
        }
        // After any other error, the endpoint's last event follows.
        if unsent > 0 && iface.am_short(ep, 0, &bytes[..unsent]) != Err(Error::WouldBlock) {
            unsent = 0;
        } else if work == 0 && iface.arm() {
            let wanted = if unsent == 0 { PollFlags::IN } else { PollFlags::empty() };
            let mut fds = [PollFd::new(socket, wanted), PollFd::new(&iface, PollFlags::IN)];
            if poll(&mut fds, None).is_ok() && unsent > 0 && fds[0].revents().contains(PollFlags::HUP) {
                return;
            }
        }
    }
}
