//! The `tcp` transport: one connection to each peer, and no thread. Traffic that leaves the host is encrypted.

mod driver;
#[doc(hidden)] // For tests and fuzzing, and no part of the API.
pub mod framing;
mod link;
mod outbox;
mod receive;
mod socket;

use uct_core::transport::{Network, Setup};
use uct_core::{Device, Settings, SetupError, Transport};

uct_core::iface! {
    /// The `tcp` transport, over IPv4 and IPv6. Its devices are network interfaces; by default it uses all
    /// that `UCT_NET_DEVICES` allows.
    ///
    /// Puts, gets and atomics are served in the target's `progress`. Each message is one write, unless it is
    /// sent inside `progress` or a [batch](uct_core::Iface::batch).
    ///
    /// ```
    /// use uct_core::{Event, Iface, IfaceExt, Settings, Transport, Tx};
    /// use uct_tcp::Tcp;
    ///
    /// let mut iface = Tcp::open(Some("lo"), &Settings::default())?;
    /// let ep = iface.connect(&iface.address().to_vec())?;
    /// iface.retry(|iface| iface.batch(|tx| (0..3).try_for_each(|id| tx.am_short(ep, id, b"hi"))), |_, _| {})?;
    /// let mut received = 0;
    /// while received < 3 {
    ///     iface.progress(|_, event| received += usize::from(matches!(event, Event::Message(_))));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub struct Tcp;
}

impl Transport for Tcp {
    const NAME: &'static str = "tcp";

    fn devices(settings: &Settings) -> Vec<Device> {
        let probe = |(name, usable): (String, _)| match usable {
            Ok(()) => Device::probe::<Self>(&name, settings),
            Err(why) => Device::unusable::<Self>(&name, why),
        };
        Network::devices(settings).into_iter().map(probe).collect()
    }

    fn add_to(setup: &mut Setup, device: Option<&str>) -> Result<(), SetupError> {
        driver::TcpDriver::add_to(setup, device)
    }
}
