//! What `Network` does on a host.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use ucs::os::PrivateFd;
use uct_core::transport::Network;
use uct_core::{Settings, SetupError, settings};

pub(crate) use crate::netns::{Host, skip};

const LIMIT: Duration = Duration::from_secs(30);

pub(crate) fn settings(vars: &[(&str, &str)]) -> Settings {
    Settings::from_vars(settings::ALL, vars.iter().copied()).unwrap().0
}

/// `None`, with a note of the skip, where namespaces cannot be made.
pub(crate) fn hosts<const N: usize>() -> Option<[Host; N]> {
    Host::several().map_err(|why| skip(&why)).ok()
}

impl Host {
    pub(crate) fn await_usable(&self, name: &str, expected: bool) {
        let start = Instant::now();
        let devices = || self.run(|| Network::devices(&Settings::default()));
        while devices().iter().any(|(device, usable)| device == name && usable.is_ok()) != expected {
            assert!(start.elapsed() < LIMIT, "{:?}", devices());
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub(crate) fn listen(&self, device: Option<&str>, vars: &[(&str, &str)]) -> Result<Node, SetupError> {
        self.run(|| Node::listen(device, vars))
    }

    /// Calls `callee` by the best route, and returns both ends.
    pub(crate) fn call(&self, caller: &Node, callee: &Node) -> [TcpStream; 2] {
        self.run(|| caller.call(callee))
    }
}

/// What an iface would hold.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) network: Network,
    pub(crate) listeners: Vec<TcpListener>,
}

impl Node {
    pub(crate) fn listen(device: Option<&str>, vars: &[(&str, &str)]) -> Result<Self, SetupError> {
        let (network, listeners) = Network::listen(device, &settings(vars))?;
        let to_std = |fd: &PrivateFd| fd.as_fd().try_clone_to_owned().unwrap().into();
        Ok(Self { network, listeners: listeners.iter().map(to_std).collect() })
    }

    pub(crate) fn routes(&self, to: &Self) -> Vec<SocketAddr> {
        self.network.routes_to(&to.network)
    }

    pub(crate) fn call(&self, callee: &Self) -> [TcpStream; 2] {
        let route = self.routes(callee)[0];
        let listener = callee.listeners.iter().find(|one| one.local_addr().unwrap() == route).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
        let ours = TcpStream::connect_timeout(&route, LIMIT).unwrap();
        let start = Instant::now();
        let theirs = loop {
            match listener.accept() {
                Ok((theirs, _)) => break theirs,
                Err(error) => assert!(start.elapsed() < LIMIT, "{error}"),
            }
            thread::sleep(Duration::from_millis(1));
        };
        self.network.tune(&ours).unwrap();
        callee.network.tune(&theirs).unwrap();
        [ours, theirs]
    }
}
