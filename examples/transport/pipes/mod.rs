//! `pipes`: a transport between the processes of one host, with a pipe for each direction of an endpoint.
//!
//! It only moves records. The engine makes messages, puts, gets, atomics, flushes and closing out of them. It
//! also finds the peer, checks its secret, and hands over a socket to it.
//!
//! | File | Job |
//! |---|---|
//! | `link.rs` | sends a record |
//! | `inbound.rs` | receives the records of one peer |
//! | `driver.rs` | connects, polls and sleeps |
//! | `os.rs` | the system calls that set it all up |

mod driver;
mod inbound;
mod link;
mod os;

use std::sync::Arc;

use uct::transport::{PrivateDomain, Setup, memory_device};
use uct::{Attributes, Features, SetupError, Transport};

use driver::PipeDriver;
use link::PipeLink;

uct::iface! {
    /// An iface of the `pipes` transport.
    pub(crate) struct Pipes;
}

impl Transport for Pipes {
    const NAME: &'static str = "pipes";

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        let device = memory_device(Self::NAME, device)?;
        let driver =
            PipeDriver::new(setup.core()).map_err(|why| SetupError::new("open a pipes iface", why))?;
        // The target's CPU does every atomic, as the engine serves them in its `progress`.
        let features = Features::INTER_PROCESS | Features::CPU_ATOMICS;
        let attributes = Attributes::new(Self::NAME, device, features, link::MAX_MESSAGE);
        setup.add_lane(PipeLink::new(), driver);
        setup.add_transport::<PipeLink>(attributes, Arc::new(PrivateDomain::new(&setup.settings)))
    }
}
