//! Listening and calling in one call each, for servers that let everybody in.

use std::net::SocketAddr;

use rustix::event::{PollFd, PollFlags, poll};

use super::{Answer, Call, Listener};
use crate::error::warn_aloud;
use crate::settings::PROGRESS_THREAD;
use crate::tag::Tagged;
use crate::transport::Core;
use crate::{Ep, Error, Iface, SetupError};

impl<I: Iface> Tagged<I> {
    /// Lets in every client that calls `place`, from now on and as part of any progress. Each comes as a `Connected` event.
    /// Returns the first address that it listens at. To choose among clients, use a [`Listener`].
    ///
    /// # Errors
    /// Those of [`Listener::bind`].
    pub fn listen(&mut self, place: &str) -> Result<SocketAddr, SetupError> {
        if self.opened_with().get(&PROGRESS_THREAD) {
            warn_aloud(format_args!(
                "UCT_PROGRESS_THREAD cannot give a `Tagged` a thread; compute inside `overlap`, or use `uct::threads`"
            ));
        }
        let listener = Listener::bind(place, self.opened_with())?;
        self.listen_with(listener)
    }

    /// The same, with a listener that is bound already.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn listen_with(&mut self, listener: Listener) -> Result<SocketAddr, SetupError> {
        let (core, address) = (&mut self.engine().core, listener.local_addr());
        let watched = core.check_process().and_then(|()| core.switchboard.watch(&listener));
        watched.map_err(|error| SetupError::new(format!("listen at {address}"), error))?;
        core.listeners.push(listener);
        Ok(address)
    }

    /// Calls the server at `place`, and returns the endpoint once it is up.
    ///
    /// # Errors
    /// Those of [`Call::start`], or one whose [cause](SetupError::cause) is the [`Error`] of [`Call::poll`] or of [`Answer::into_ep`].
    pub fn dial(&mut self, place: &str) -> Result<Ep, SetupError> {
        let mut call = Call::start(place, &[], self.opened_with())?;
        let answer = loop {
            let work = self.progress();
            if let Some(answer) = call.poll(self).transpose() {
                break answer;
            } else if work == 0 && self.engine().arm_for_work() {
                // A failure to sleep only makes this loop spin.
                let _ =
                    poll(&mut [PollFd::new(&call, PollFlags::IN), PollFd::new(self, PollFlags::IN)], None);
            }
        };
        answer.and_then(Answer::into_ep).map_err(|error| SetupError::new(format!("call {place:?}"), error))
    }
}

impl<E> Answer<E> {
    /// The endpoint, for a caller who has no use for the reply.
    ///
    /// # Errors
    /// [`Error::Unreachable`] if the call was rejected.
    pub fn into_ep(self) -> Result<E, Error> {
        match self {
            Self::Accepted { ep, .. } => Ok(ep),
            Self::Rejected { .. } => Err(Error::Unreachable("its server has rejected the call")),
        }
    }
}

impl Core {
    /// Takes one request of each listener. One that has more stays readable.
    pub(crate) fn let_clients_in(&mut self) {
        for index in 0..self.listeners.len() {
            let Some(request) = self.listeners[index].poll() else { continue };
            if let Err(error) = request.let_in(self) {
                tracing::warn!(%error, "a client could not be let in");
            }
            self.switchboard.hurry();
        }
    }
}
