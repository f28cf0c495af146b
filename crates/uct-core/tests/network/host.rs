//! A network namespace that stands for a host.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{self, Command};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use ucs::os::PrivateFd;
use uct_core::transport::{Network, Switchboard};
use uct_core::{Result, Settings, SetupError, settings};

const LIMIT: Duration = Duration::from_secs(30);

/// Writes past the harness's capture, so that a skip always shows.
pub(crate) fn skip(why: &str) {
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or_default());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

pub(crate) fn settings(vars: &[(&str, &str)]) -> Settings {
    Settings::from_vars(settings::ALL, vars.iter().copied()).unwrap().0
}

pub(crate) struct Host(File);

impl Host {
    /// `None`, with a note of the skip, where namespaces cannot be made.
    pub(crate) fn several<const N: usize>() -> Option<[Self; N]> {
        let make = || {
            Command::new("ip").arg("-V").output()?;
            // SAFETY: the thread keeps the process's fd table.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        let hosts = (0..N).map(|_| thread::spawn(make).join().unwrap()).collect::<io::Result<Vec<_>>>();
        let hosts = hosts.map_err(|why| skip(&format!("network namespaces need root and iproute2: {why}")));
        hosts.ok()?.try_into().ok()
    }

    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            move_into_link_name_space(self.0.as_fd(), None).unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub(crate) fn ip(&self, words: &str) {
        let status = self.run(|| Command::new("ip").args(words.split(' ')).status().unwrap());
        assert!(status.success(), "ip {words}");
    }

    /// Joins two hosts by a cable, whose ends both have the name `name`, and waits for its carrier.
    pub(crate) fn join(&self, other: &Self, name: &str, addresses: [&str; 2]) {
        let namespace = format!("/proc/{}/fd/{}", process::id(), other.0.as_raw_fd());
        self.ip(&format!("link add name {name} type veth peer name {name} netns {namespace}"));
        for (host, address) in [self, other].into_iter().zip(addresses) {
            let at_once = if address.contains(':') { " nodad" } else { "" };
            host.ip(&format!("address add {address} dev {name}{at_once}"));
            host.ip(&format!("link set dev {name} up"));
        }
        [self, other].iter().for_each(|host| host.await_usable(name, true));
    }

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
    address: Vec<u8>,
}

impl Node {
    pub(crate) fn listen(device: Option<&str>, vars: &[(&str, &str)]) -> Result<Self, SetupError> {
        let (network, listeners) = Network::listen(device, &settings(vars))?;
        let identity = Switchboard::new(Vec::new(), &Settings::default()).unwrap().identity();
        let address = network.address("test", identity);
        let to_std = |fd: &PrivateFd| fd.as_fd().try_clone_to_owned().unwrap().into();
        Ok(Self { network, listeners: listeners.iter().map(to_std).collect(), address })
    }

    pub(crate) fn routes(&self, to: &Self) -> Result<Vec<SocketAddr>> {
        let (_, routes) = self.network.routes("test", &to.address)?;
        Ok(routes.into_iter().map(|route| route.try_into().unwrap()).collect())
    }

    pub(crate) fn call(&self, callee: &Self) -> [TcpStream; 2] {
        let route = self.routes(callee).unwrap()[0];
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
