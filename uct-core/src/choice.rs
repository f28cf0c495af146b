//! What a worker chose for an endpoint, and why.

use std::fmt;
use std::sync::Arc;

use crate::transport::Core;
use crate::{Attributes, Ep, Error, Result};

/// The transport of one endpoint of a worker. It displays as a line for each transport.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Choice {
    /// The attributes of its transport, with the name. They are `None` until it is connected.
    pub attributes: Option<Attributes>,
    /// The other transports, best first, and why not those. Until it is connected, those ruled out so far.
    pub passed_over: Vec<(&'static str, Reason)>,
}

/// Why a transport does not carry an endpoint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// This worker has not opened it, for the reason given.
    #[error("not open: {0}")]
    NotOpen(Arc<str>),
    /// The peer has not opened it.
    #[error("the peer has not opened it")]
    PeerLacksIt,
    /// It is `self`, and the peer is another worker.
    #[error("it reaches only this worker")]
    OnlyItself,
    /// It was tried.
    #[error("set-up failed: {0}")]
    Failed(Error),
    /// It was not needed.
    #[error("a better one reached the peer")]
    Outranked,
    /// The peer made the connection, so it is the one that knows.
    #[error("the peer chose")]
    PeerChose,
}

impl Choice {
    /// The name of the endpoint's transport, once it is connected.
    pub fn transport(&self) -> Option<&'static str> {
        self.attributes.as_ref().map(|attributes| attributes.transport)
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.attributes {
            Some(Attributes { transport, device, .. }) => write!(f, "{transport} on {device}")?,
            None => write!(f, "still connecting")?,
        }
        self.passed_over.iter().try_for_each(|(name, why)| write!(f, "\n  not {name}: {why}"))
    }
}

#[doc(hidden)] // For `uct::Worker`, and no part of the API.
impl Core {
    pub fn transports(&self) -> impl Iterator<Item = &Attributes> {
        self.transports.iter().map(|transport| &transport.attributes)
    }

    pub fn left_out(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.left_out.iter().map(|(_, name, why)| (*name, &**why))
    }

    pub fn choice(&self, ep: Ep) -> Result<Choice> {
        self.check_process()?;
        let endpoint = self.endpoints.get(ep).ok_or(Error::StaleEp)?;
        let chosen = endpoint.transport.filter(|_| endpoint.is_established);
        let mut passed_over = Vec::new();
        for rank in 0..=self.transports.len() {
            let left_out = self.left_out.iter().filter(|it| it.0 == rank);
            passed_over.extend(left_out.map(|(_, name, why)| (*name, Reason::NotOpen(why.clone()))));
            if let Some(transport) = self.transports.get(rank).filter(|_| chosen != Some(rank)) {
                let reason = self.switchboard.reason_against(ep, rank, chosen.is_some());
                passed_over.extend(reason.map(|reason| (transport.attributes.transport, reason)));
            }
        }
        Ok(Choice { attributes: chosen.map(|_| self.attributes_of(ep).clone()), passed_over })
    }
}
