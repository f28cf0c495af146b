//! Connections that have yet to show that they are clients. None of them can hold up another.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::control::{Control, GREETING, check_greeting};
use crate::{note, peer};

/// When one more arrives, the one that has waited longest goes.
const MAX_WAITING: usize = 64;

pub(crate) struct Lobby {
    listener: TcpListener,
    waiting: VecDeque<Caller>,
}

struct Caller {
    stream: TcpStream,
    from: SocketAddr,
    greeting: [u8; GREETING.len()],
    heard: usize,
}

impl Lobby {
    pub(crate) fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener, waiting: VecDeque::new() })
    }

    /// Waits for a connection that sends the right greeting.
    pub(crate) fn next_client(&mut self) -> Result<(Control, SocketAddr)> {
        loop {
            for _ in 0..self.waiting.len() {
                let Some(mut caller) = self.waiting.pop_front() else { break };
                match caller.has_greeted() {
                    Ok(true) => return Ok((Control::new(caller.stream), caller.from)),
                    Ok(false) => self.waiting.push_back(caller),
                    Err(why) => note(format_args!("dropped a connection from {}: {why:#}", caller.from)),
                }
            }
            let callers = self.waiting.iter().map(|caller| PollFd::new(&caller.stream, PollFlags::IN));
            let mut all: Vec<_> = callers.chain([PollFd::new(&self.listener, PollFlags::IN)]).collect();
            rustix::io::retry_on_intr(|| poll(&mut all, None)).context("cannot wait for a client")?;
            self.admit()?;
        }
    }

    fn admit(&mut self) -> Result<()> {
        match self.listener.accept() {
            Ok((stream, from)) if stream.set_nonblocking(true).is_ok() => {
                if self.waiting.len() == MAX_WAITING {
                    self.waiting.pop_front();
                }
                self.waiting.push_back(Caller { stream, from, greeting: GREETING, heard: 0 });
            }
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                self.waiting.pop_front().ok_or(error).context("cannot accept a client")?;
            }
            // Nobody is there, or the caller has left already.
            _ => {}
        }
        Ok(())
    }
}

impl Caller {
    fn has_greeted(&mut self) -> Result<bool> {
        match self.stream.read(&mut self.greeting[self.heard..]) {
            Ok(0) => bail!("it hung up"),
            Ok(len) => self.heard += len,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => bail!(error),
        }
        if self.heard < GREETING.len() {
            return Ok(false);
        }
        // A client of another version gets the answer too, so that it can tell its user.
        let answered = self.stream.write_all(&GREETING);
        check_greeting(&self.greeting)?;
        answered?;
        self.stream.set_nonblocking(false)?;
        peer::tune(&self.stream)?;
        Ok(true)
    }
}
