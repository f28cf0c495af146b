//! The oldest kernel that is supported, played by a filter of system calls.

use std::ffi::c_int;
use std::fs;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use uct::{Error, IfaceExt, Rights, Tx};
use uct_conformance::{Test, pattern};

use crate::{Shared, host, on_each_transport, os, play_guest};

on_each_transport! {
    every_kind_of_traffic_works
    a_read_only_region_can_be_read_and_not_written
    a_death_is_reported
}

/// From now on this thread, and the processes that it starts, are refused what came after Linux 4.18.
fn become_linux_4_18() {
    // Where `seccomp_data` has the call's number, and the low halves of its second and third arguments.
    const CALL: u32 = 0;
    const SECOND: u32 = 24 + 4 * cfg!(target_endian = "big") as u32;
    const THIRD: u32 = SECOND + 8;
    const LAST_SOCKET_OPTION: c_int = 60;
    let is = |field, value: c_int| (field, BPF_JEQ, value);
    let above = |field, value: c_int| (field, BPF_JGT, value);
    let call = |number| is(CALL, number as c_int);
    let seals = libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE;
    let mut rules = vec![
        (vec![above(CALL, libc::SYS_pidfd_send_signal as c_int - 1)], libc::ENOSYS),
        (vec![call(libc::SYS_fcntl), is(SECOND, libc::F_ADD_SEALS), above(THIRD, seals)], libc::EINVAL),
        (vec![call(libc::SYS_madvise), above(THIRD, libc::MADV_KEEPONFORK)], libc::EINVAL),
    ];
    for number in [libc::SYS_getsockopt, libc::SYS_setsockopt] {
        for (level, last) in [(libc::SOL_SOCKET, LAST_SOCKET_OPTION), (libc::IPPROTO_TCP, libc::TCP_INQ)] {
            rules.push((vec![call(number), is(SECOND, level), above(THIRD, last)], libc::ENOPROTOOPT));
        }
    }
    let step =
        |code: u32, skip_unless: usize, k| sock_filter { code: code as u16, jt: 0, jf: skip_unless as u8, k };
    let mut program = Vec::new();
    for (conditions, errno) in rules {
        for (done, &(field, test, value)) in conditions.iter().enumerate() {
            program.push(step(BPF_LD | BPF_W | BPF_ABS, 0, field));
            program.push(step(BPF_JMP | test | BPF_K, 2 * (conditions.len() - done) - 1, value as u32));
        }
        program.push(step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | errno as u32));
    }
    program.push(step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    os::filter_system_calls(&mut program);
}

fn every_kind_of_traffic_works<T: Shared>(t: &Test) {
    let guest = t.role(|parent| play_guest(t.node(), parent));
    become_linux_4_18();
    host(&mut t.node(), guest);
}

fn a_read_only_region_can_be_read_and_not_written<T: Shared>(t: &Test) {
    const LEN: usize = 100_000;
    become_linux_4_18();
    t.pair(|side, ep| {
        let region = side.domain().region(LEN, Rights::Read).unwrap();
        region.write(0, &pattern(1, LEN)).unwrap();
        let (rkey, mut got) = (side.share(ep, &region), vec![0; LEN]);
        side.get_blocking(rkey, 0, &mut got, |_, _| {}).unwrap();
        assert!(got == pattern(1, LEN));
        assert_eq!(side.put_short(rkey, 0, b"x"), Err(Error::Denied));
        // Whoever held a file that cannot be sealed could write it.
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("uct-region"));
        side.barrier();
    });
}

fn a_death_is_reported<T: Shared>(t: &Test) {
    let victim = t.role(|parent| {
        let mut node = t.node();
        node.join(parent);
        node.hear(parent);
    });
    become_linux_4_18();
    let (mut node, mut victim) = (t.node(), victim.spawn());
    let ep = node.invite(&victim);
    victim.kill();
    assert_eq!(node.end_of(ep), Err(Error::PeerDied));
}
