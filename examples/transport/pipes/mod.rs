//! `pipes`: a transport between the processes of one host, with a pipe for each direction of an endpoint.
//!
//! It only moves records. The engine makes messages, puts, gets, atomics, flushes and closing out of them, and
//! a switchboard finds the peer and checks its secret.
//!
//! | File | Job |
//! |---|---|
//! | `link.rs` | sends a record |
//! | `inlet.rs` | receives the records of one peer |
//! | `driver.rs` | connects, polls and sleeps |
//! | `os.rs` | the system calls that set it all up |

mod driver;
mod inlet;
mod link;
mod os;

use std::sync::Arc;

use uct_core::transport::{Engine, Link, PrivateDomain, memory_device};
use uct_core::{Attributes, Features, Settings, SetupError, Transport};

use driver::PipeDriver;
use link::PipeLink;

uct_core::engine_iface! {
    /// An iface of the `pipes` transport.
    pub(crate) struct Pipes(PipeDriver);
}

impl Transport for Pipes {
    const NAME: &'static str = PipeLink::NAME;

    fn open(device: Option<&str>, settings: &Settings) -> Result<Self, SetupError> {
        let device = memory_device(Self::NAME, device)?;
        let driver = PipeDriver::new(settings).map_err(|why| SetupError::new("open a pipes iface", why))?;
        // The target's CPU does every atomic, as the engine serves them in its `progress`.
        let features = Features::INTER_PROCESS | Features::CPU_ATOMICS;
        let attributes = Attributes::new(Self::NAME, device, features, PipeLink::MAX_MESSAGE);
        let domain = Arc::new(PrivateDomain::new(settings));
        Ok(Self(Engine::new(PipeLink::new(), driver, attributes, domain, settings)))
    }
}
