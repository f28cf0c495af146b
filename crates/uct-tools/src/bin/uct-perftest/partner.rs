//! The other side of a test, and how the test's iface gets its endpoint to it.

use std::cell::RefCell;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use uct::listener::{Listener, MAX_PRIVATE_DATA};
use uct::{Ep, Iface, Settings};

use crate::control::{Control, Message, Offer, PATIENCE, PeerGone, out_of_turn};
use crate::{host, port};

#[derive(Clone, Copy)]
pub(crate) struct Partner<'a> {
    pub(crate) control: &'a Control,
    pub(crate) way: &'a Way,
}

#[derive(Debug)]
pub(crate) enum Way {
    /// Each side connects to the other's address.
    Addresses,
    /// This side calls a server's port.
    Call(SocketAddr, Settings),
    /// This side has that port.
    Listen(Box<RefCell<Listener>>),
}

/// What a side has once it has met the other.
pub(crate) struct Meeting {
    pub(crate) ep: Ep,
    /// That of the other side's iface.
    pub(crate) address: Vec<u8>,
    /// That of the other side's region.
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) shares_cpu: bool,
}

/// Connects `iface` to `partner`, or without one to itself, and trades `key` for the other side's.
pub(crate) fn meet(
    iface: &mut impl Iface,
    partner: Option<Partner<'_>>,
    key: Option<Vec<u8>>,
) -> Result<Meeting> {
    let ours = Offer { address: iface.address().to_vec(), key, only_cpu: host::only_cpu() };
    let Some(Partner { control, way }) = partner else {
        let ep = iface.connect(&ours.address)?;
        return Ok(Meeting { ep, address: ours.address, key: ours.key, shares_cpu: false });
    };
    control.send(&Message::Offer(ours.clone()))?;
    let Message::Offer(theirs) = control.receive(Some(PATIENCE))? else { bail!(out_of_turn()) };
    let ep = match way {
        Way::Addresses => iface.connect(&theirs.address).context("cannot connect to the peer")?,
        Way::Call(server, settings) => port::call(*server, ticket(&theirs), iface, settings)
            .map_err(|why| PeerGone::Unreachable(format!("cannot connect to the peer: {why:#}")))?,
        Way::Listen(listener) => port::await_call(&mut listener.borrow_mut(), ticket(&ours), iface, control)?,
    };
    Ok(Meeting {
        ep,
        address: theirs.address,
        key: theirs.key,
        shares_cpu: ours.only_cpu.is_some() && ours.only_cpu == theirs.only_cpu,
    })
}

/// The server knows its client's call by the secret in the address that it has offered.
fn ticket(server: &Offer) -> &[u8] {
    &server.address[..server.address.len().min(MAX_PRIVATE_DATA)]
}
