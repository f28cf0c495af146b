//! The choice among several real ports. It changes the default port, so it is a program of its own.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use uct_conformance::{Subject, case, scaled};
use uct_core::{Settings, Transport, Tx};
use uct_ib::Rc;

/// A soft-RoCE device on a dummy interface of the same name.
struct SoftDevice(&'static str);

impl SoftDevice {
    fn add(name: &'static str, prepare: &str) -> Self {
        let device = Self(name);
        let script =
            format!("ip link add name $1 type dummy && {prepare} && rdma link add $1 type rxe netdev $1");
        assert!(device.shell(&script), "{script}");
        device
    }

    fn shell(&self, script: &str) -> bool {
        Command::new("sh").args(["-c", script, "sh", self.0]).status().unwrap().success()
    }
}

impl Drop for SoftDevice {
    fn drop(&mut self) {
        self.shell("rdma link delete $1; ip link delete dev $1");
    }
}

/// That guest has its root on 9p, and this device.
fn in_the_throw_away_guest() -> bool {
    fs::read_to_string("/proc/self/mounts").is_ok_and(|mounts| mounts.contains(" / 9p "))
        && fs::read_to_string("/sys/class/infiniband/rxe0/parent").is_ok_and(|name| name.trim() == "roce0")
}

/// Each port in the order of discovery, with its GID or the reason why it is of no use.
fn ports() -> Vec<String> {
    let describe = |device: uct_core::Device| match device.attributes {
        Ok(_) => format!("{} {}", device.name, device.details.iter().find(|row| row.0 == "GID").unwrap().1),
        Err(why) => format!("{} {}", device.name, why.cause()),
    };
    Rc::devices(&Settings::default()).into_iter().map(describe).collect()
}

#[test]
fn an_active_port_with_a_routable_gid_is_chosen_although_it_has_ipv6_only() {
    case!(Subject::of::<Rc>().optional(true), |t| {
        let _devices = (!t.is_peer()).then(|| {
            if !in_the_throw_away_guest() {
                t.skip("it adds network interfaces, so it runs only under `cargo xtask guest`");
            }
            // By name alone, the first two would be preferred.
            let devices = [
                SoftDevice::add("a_down", "ip address add 127.78.0.1/24 dev $1"),
                SoftDevice::add("b_link_local", "ip link set dev $1 up"),
                SoftDevice::add(
                    "z_ipv6",
                    "ip link set dev $1 up && ip address add fd00:77::1/64 dev $1 nodad",
                ),
            ];
            let expected = [
                "z_ipv6:1 1 (RoCE v2, fd00:77::1)",
                "rxe0:1 1 (RoCE v2, 127.77.0.1)",
                "b_link_local:1 0 (RoCE v2, fe80::",
                "a_down:1 the port is down",
            ];
            // The kernel fills the tables of GIDs in the background.
            let deadline = Instant::now() + scaled(Duration::from_secs(5));
            loop {
                let ports = ports();
                if ports.len() == 4 && ports.iter().zip(expected).all(|(port, start)| port.starts_with(start))
                {
                    break devices;
                }
                assert!(Instant::now() < deadline, "{ports:#?}");
            }
        });
        t.pair(|side, ep| {
            assert_eq!(side.attributes().device, "z_ipv6:1");
            side.send_numbered(ep, 0..32);
            side.expect_numbered(ep, 0..32);
        });
    });
}
