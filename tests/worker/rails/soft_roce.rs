//! The same on two soft-RoCE devices, which only the guest of `cargo xtask guest-tests` is asked to make.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use uct::Worker;
use uct_conformance::{Subject, case};

use super::scene::{Fabric, play};

const PACKET: usize = 4096;

struct SoftRoce;

fn run(line: &str) {
    let words: Vec<_> = line.split(' ').collect();
    assert!(Command::new(words[0]).args(&words[1..]).status().unwrap().success(), "{line}");
}

impl SoftRoce {
    fn add() -> Self {
        for port in 0..2 {
            run(&format!("ip link add cable{port} type dummy"));
            run(&format!("ip address add 127.78.{port}.1/24 dev cable{port}"));
            run(&format!("ip link set cable{port} mtu 4200 up"));
            run(&format!("rdma link add rxe_rail{port} type rxe netdev cable{port}"));
        }
        Self
    }
}

impl Drop for SoftRoce {
    fn drop(&mut self) {
        (0..2).for_each(|port| run(&format!("ip link delete cable{port}")));
    }
}

impl Fabric for SoftRoce {
    fn ports(&self) -> [&'static str; 2] {
        ["rxe_rail0:1", "rxe_rail1:1"]
    }

    fn set_cut(&self, port: usize, is_cut: bool) {
        run(&format!("ip link set cable{port} {}", if is_cut { "down" } else { "up" }));
    }

    fn carried(&self, port: usize) -> usize {
        let counter = format!("/sys/class/infiniband/rxe_rail{port}/ports/1/hw_counters/sent_pkts");
        // The kernel keeps a value for 10 ms.
        std::thread::sleep(Duration::from_millis(20));
        PACKET * fs::read_to_string(counter).unwrap().trim().parse::<usize>().unwrap()
    }
}

#[test]
fn an_endpoint_uses_both_devices_outlives_them_and_uses_them_again() {
    case!(Subject::of::<Worker>(), |t| {
        if env::var_os("IN_GUEST").is_none() {
            t.skip("it makes soft-RoCE devices, which only `cargo xtask guest-tests` allows");
        }
        play(&SoftRoce::add(), "rc,tcp", |scene| {
            super::long_transfers_take_both_ports(scene);
            super::the_ports_fail_in_turn_and_come_back(scene);
            (0..2).for_each(|port| scene.fabric.set_cut(port, true));
            let start = Instant::now();
            scene.echo(8);
            eprintln!("a message went round by tcp {:?} after both ports were cut", start.elapsed());
        });
    });
}
