//! Network namespaces that stand for hosts. They have no names, so they end with their last user.
//!
//! The tests of several crates include this file by its path.
#![allow(unsafe_code)]
#![allow(dead_code, reason = "each test program uses only some of it")]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// The interface of each host of a [pair](Host::pair).
pub(crate) const CABLE: &str = "eth0";
/// Those of a [pair with two links](Host::pair_with_two_links).
pub(crate) const LINKS: [&str; 2] = [CABLE, "eth1"];
/// The addresses of the hosts of a [pair](Host::pair).
pub(crate) const IPS: [&str; 2] = ["10.0.0.1", "10.0.0.2"];
/// Where this variable is set, a test that cannot have its hosts fails instead of being skipped.
const REQUIRED: &str = "REQUIRE_NETWORK_NAMESPACES";

/// Writes past the harness's capture, so that a skip always shows.
pub(crate) fn skip(why: &str) {
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or_default());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

#[derive(Debug)]
pub(crate) struct Host(File);

impl Host {
    /// Hosts with no interface up, or the reason to skip the test.
    pub(crate) fn several<const N: usize>() -> Result<[Self; N], String> {
        let make = || {
            // SAFETY: the thread keeps the process's fd table.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
            Command::new("ip").arg("-V").output()?;
            File::open("/proc/thread-self/ns/net").map(Self)
        };
        let hosts = (0..N).map(|_| thread::spawn(make).join().unwrap()).collect::<io::Result<Vec<_>>>();
        let hosts = hosts.map_err(|why| lacking("network namespaces need root and iproute2", why))?;
        Ok(hosts.try_into().unwrap())
    }

    /// Two hosts with loopback up, joined by [`CABLE`] at [`IPS`], or the reason to skip the test.
    pub(crate) fn pair() -> Result<[Self; 2], String> {
        let hosts = Self::several()?;
        hosts[0].try_tool("nft", "list ruleset").map_err(|why| lacking("it needs nftables", why))?;
        hosts.iter().for_each(|host| host.ip("link set dev lo up"));
        hosts[0].join(&hosts[1], CABLE, IPS.map(|ip| format!("{ip}/24")).each_ref().map(String::as_str));
        Ok(hosts)
    }

    /// A [pair](Self::pair) with a second cable, on a subnet of its own.
    pub(crate) fn pair_with_two_links() -> Result<[Self; 2], String> {
        Self::pair().inspect(|[first, second]| first.join(second, LINKS[1], ["10.1.0.1/24", "10.1.0.2/24"]))
    }

    /// The one that the calling thread is on.
    pub(crate) fn current() -> Self {
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// By which other programs can name it.
    pub(crate) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }

    /// Moves the calling thread here for good, and with it the processes that it starts from now on.
    pub(crate) fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
    }

    /// Has `command` start here, as in `role.spawn_with(|command| host.adopt(command))`.
    pub(crate) fn adopt(&self, command: &mut Command) {
        let namespace = self.0.try_clone().unwrap();
        // SAFETY: the child makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || Ok(move_into_link_name_space(namespace.as_fd(), None)?)) };
    }

    /// Does `work` here, on a thread of its own. A role that it spawned would die with that thread.
    pub(crate) fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            self.enter();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub(crate) fn ip(&self, words: &str) {
        self.try_tool("ip", words).unwrap();
    }

    /// Joins two hosts by a cable, whose ends both have the name `name`, and waits for its carrier.
    pub(crate) fn join(&self, other: &Self, name: &str, addresses: [&str; 2]) {
        self.add_cable(name, other, name);
        for (host, address) in [self, other].into_iter().zip(addresses) {
            let at_once = if address.contains(':') { " nodad" } else { "" };
            host.ip(&format!("address add {address} dev {name}{at_once}"));
            host.ip(&format!("link set dev {name} up"));
        }
        [self, other].iter().for_each(|host| host.await_carrier(name));
    }

    fn add_cable(&self, name: &str, other: &Self, other_name: &str) {
        let namespace = other.path();
        self.ip(&format!("link add name {name} type veth peer name {other_name} netns {namespace}"));
    }

    fn await_carrier(&self, name: &str) {
        let start = Instant::now();
        while !self.try_tool("ip", &format!("link show dev {name}")).unwrap().contains("state UP") {
            assert!(start.elapsed() < Duration::from_secs(30), "{name} has no carrier");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// Adds a switch, on which this host has `address`.
    pub(crate) fn add_bridge(&self, name: &str, address: &str) {
        // A bridge has a carrier only while a port has one, and else takes the hardware address of any new port.
        self.ip(&format!("link add name {name} address 02:00:00:00:00:01 up type bridge"));
        self.ip(&format!("link add name {name}a master {name} up type veth peer name {name}b"));
        self.ip(&format!("link set dev {name}b up"));
        self.ip(&format!("address add {address} dev {name}"));
        self.await_carrier(name);
    }

    /// Joins this host to the bridge `name` of another. A process does so once for each bridge.
    pub(crate) fn plug_into(&self, switch: &Self, name: &str, address: &str) {
        let port = format!("{name}p{}", process::id());
        self.add_cable(name, switch, &port);
        switch.ip(&format!("link set dev {port} master {name} up"));
        self.ip(&format!("address add {address} dev {name}"));
        self.ip(&format!("link set dev {name} up"));
        self.await_carrier(name);
        switch.await_carrier(&port);
    }

    /// Limits the speed at which an interface sends.
    pub(crate) fn shape(&self, name: &str, megabits: u32) {
        self.try_tool(
            "tc",
            &format!("qdisc replace dev {name} root tbf rate {megabits}mbit burst 128kb latency 50ms"),
        )
        .unwrap();
    }

    /// Silently drops all that comes in over [`CABLE`].
    pub(crate) fn drop_packets(&self) {
        self.drop_packets_on(CABLE);
    }

    pub(crate) fn drop_packets_on(&self, name: &str) {
        let chain = format!("chain input {{ type filter hook input priority 0; iifname {name} drop; }}");
        self.try_tool("nft", &format!("table inet loss {{ {chain}; }}")).unwrap();
    }

    /// Has each TCP connection that comes in meet this `verdict` of nftables.
    pub(crate) fn filter_calls(&self, verdict: &str) {
        let chain =
            format!("chain input {{ type filter hook input priority 0; tcp flags == syn {verdict}; }}");
        self.try_tool("nft", &format!("table inet calls {{ {chain}; }}")).unwrap();
    }

    /// The bytes that an interface has sent.
    pub(crate) fn sent_by(&self, name: &str) -> u64 {
        let table = self.run(|| std::fs::read_to_string("/proc/thread-self/net/dev").unwrap());
        let row = table.lines().find_map(|row| row.trim().strip_prefix(name)?.strip_prefix(':')).unwrap();
        row.split_whitespace().nth(8).unwrap().parse().unwrap()
    }

    /// Undoes [`drop_packets`](Self::drop_packets).
    pub(crate) fn pass_packets(&self) {
        self.try_tool("nft", "delete table inet loss").unwrap();
    }

    pub(crate) fn take_link_down(&self) {
        self.ip(&format!("link set dev {CABLE} down"));
    }

    /// Runs a program here, and returns what it printed.
    fn try_tool(&self, program: &str, words: &str) -> io::Result<String> {
        let output = self.run(|| Command::new(program).args(words.split(' ')).output())?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("{program} {words}: {}", said.trim())));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn lacking(what: &str, why: io::Error) -> String {
    assert!(env::var_os(REQUIRED).is_none(), "{REQUIRED} is set, but {what}: {why}");
    format!("{what}: {why}")
}
