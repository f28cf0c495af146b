//! Containers, the socket directory, and what is left after a kill.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER};
use uct::settings::SOCKET_DIR;
use uct::{Error, Iface, Posix, Rights, Settings, Transport, Tx};
use uct_conformance::{Test, case};

use crate::os::{Namespaces, segments};
use crate::{Shared, assert_says, exercise, host, on_each_transport, play_guest, posix};

on_each_transport! {
    another_pid_namespace_works_or_is_named
    another_ipc_namespace_works_or_is_named
    another_user_namespace_works_or_is_named
    a_container_works_or_is_named
    another_network_namespace_is_unreachable_and_the_error_says_so
    a_socket_directory_reaches_another_network_namespace
    a_dev_shm_of_one_mib_is_enough
    nothing_is_left_after_a_kill
}

/// A new directory, which is removed with its contents.
struct Scratch(PathBuf);

impl Scratch {
    fn new() -> Self {
        let path = env::temp_dir().join(format!("uct-test-{:08x}", ucs::os::random_id() as u32));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn text(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

fn in_directory(directory: impl AsRef<[u8]>) -> Settings {
    Settings::default().with(&SOCKET_DIR, String::from_utf8(directory.as_ref().to_vec()).unwrap()).unwrap()
}

fn listing(directory: impl AsRef<Path>) -> BTreeSet<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Puts the guest in new namespaces of `kinds`. The transport works, or says on both sides why it cannot.
fn cross<T: Shared>(t: &Test, kinds: c_int) {
    let (outer, inner) = Namespaces::outer_and_inner(t, kinds);
    let refusal = T::STOPS_AT.iter().find(|(kind, _)| kinds & kind != 0).map(|&(_, words)| words);
    let guest = t.role(|parent| {
        inner.run(|| {
            assert_eq!(process::id() == 1, kinds & CLONE_NEWPID != 0);
            let mut node = t.node();
            let Some(words) = refusal else { return play_guest(node, parent) };
            assert_says(node.dial(&parent.recv()).unwrap_err(), words);
            parent.send(node.address());
            node.hear(parent);
            assert_eq!(node.log.connected, []);
        });
    });
    outer.run(|| {
        let mut node = t.node();
        if refusal.is_none() {
            return host(&mut node, guest);
        }
        let guest = guest.spawn();
        guest.send(node.address());
        let address = node.hear(&guest);
        assert_says(node.dial(&address).unwrap_err(), "namespace");
        assert_eq!(node.log.connected, []);
        guest.signal();
        guest.join();
    });
}

fn another_pid_namespace_works_or_is_named<T: Shared>(t: &Test) {
    cross::<T>(t, CLONE_NEWPID);
}

fn another_ipc_namespace_works_or_is_named<T: Shared>(t: &Test) {
    cross::<T>(t, CLONE_NEWIPC);
}

fn another_user_namespace_works_or_is_named<T: Shared>(t: &Test) {
    cross::<T>(t, CLONE_NEWUSER);
}

fn a_container_works_or_is_named<T: Shared>(t: &Test) {
    cross::<T>(t, CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUSER);
}

fn another_network_namespace_is_unreachable_and_the_error_says_so<T: Shared>(t: &Test) {
    let namespaces = Namespaces::or_skip(t, CLONE_NEWNET);
    let outsider = t.role(|parent| {
        namespaces.run(|| {
            let mut node = t.node();
            parent.send(node.address());
            assert_says(node.dial(&parent.recv()).unwrap_err(), "network namespace");
        });
    });
    let (mut node, outsider) = (t.node(), outsider.spawn());
    assert_says(node.dial(&outsider.recv()).unwrap_err(), "network namespace");
    outsider.send(node.address());
    outsider.join();
}

fn a_socket_directory_reaches_another_network_namespace<T: Shared>(t: &Test) {
    let (outer, inner) = Namespaces::outer_and_inner(t, CLONE_NEWNET);
    let guest = t.role(|parent| inner.run(|| play_guest(t.node(), parent)));
    let directory = Scratch::new();
    let settings = T::test_settings().with(&SOCKET_DIR, directory.text().to_owned()).unwrap();
    outer.run(|| host(&mut t.node_with(&settings), guest));
    assert_eq!(listing(&directory.0), [].into());
}

#[test]
fn the_next_start_removes_stale_sockets_and_nothing_else() {
    case!(posix(), |t| {
        let owner = t.role(|parent| {
            let _node = t.node_with(&in_directory(parent.recv()));
            parent.signal();
            parent.recv();
        });
        let directory = Scratch::new();
        let start = || {
            let owner = owner.spawn();
            owner.send(directory.text().as_bytes());
            owner.recv();
            owner
        };
        let _alive = start();
        let path = |name| directory.0.join(name);
        fs::write(path("uct-0000000000000001.sock"), "not a socket").unwrap();
        for name in ["other.sock", "uct-2.sock", "uct-0000000000000003.old", "uct-0000000000000004.new"] {
            UnixListener::bind(path(name)).unwrap();
        }
        std::os::unix::fs::symlink(path("other.sock"), path("uct-0000000000000005.sock")).unwrap();
        let kept = listing(&directory.0);

        start().kill();
        assert_eq!(listing(&directory.0).len(), kept.len() + 1);
        drop(t.node_with(&in_directory(directory.text())));
        assert_eq!(listing(&directory.0), kept);
    });
}

#[test]
fn a_socket_directory_with_too_long_a_path_is_a_clear_error() {
    case!(posix(), |t| {
        let directory = Scratch::new();
        let error =
            Posix::open(None, &in_directory(format!("{}/{:d<100}", directory.text(), ""))).unwrap_err();
        ["too long", "UCT_SOCKET_DIR", "at most 80 bytes"]
            .iter()
            .for_each(|words| assert_says(&error, words));
        assert_eq!(listing(&directory.0), [].into());
        t.node_with(&in_directory(format!("{:d<80}", format!("{}/", directory.text()))));
    });
}

fn a_dev_shm_of_one_mib_is_enough<T: Shared>(t: &Test) {
    let namespaces = Namespaces::or_skip(t, CLONE_NEWNS);
    let guest = t.role(|parent| play_guest(t.node(), parent));
    namespaces.run(|| {
        namespaces.mount_small(c"/dev/shm").unwrap();
        host(&mut t.node(), guest);
    });
}

fn nothing_is_left_after_a_kill<T: Shared>(t: &Test) {
    let namespaces = Namespaces::or_skip(t, CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWNET);
    let doomed = t.role(|parent| {
        let mut node = t.node();
        let (ep, _region) = (node.join(parent), node.domain().region(4096, Rights::ReadWrite).unwrap());
        exercise(&mut node, ep, parent);
        parent.recv();
    });
    // Everything starts empty in there, and no other test adds to it.
    namespaces.run(|| {
        let mut directories = vec![c"/dev/shm", c"/tmp", c"/var/tmp", c"/run"];
        directories.retain(|directory| namespaces.mount_small(directory).is_ok());
        env::set_current_dir("/dev/shm").unwrap();
        let lines = |path, with| fs::read_to_string(path).unwrap_or_default().matches(with).count();

        let (mut node, mut doomed) = (t.node(), doomed.spawn());
        let ep = node.invite(&doomed);
        exercise(&mut node, ep, &doomed);
        assert_eq!(lines("/proc/self/maps", "uct-ring"), if T::NAME == "cma" { 3 } else { 2 });
        assert_eq!(segments() > 2, T::NAME == "sysv");
        doomed.kill();
        assert_eq!(node.end_of(ep), Err(Error::PeerDied));

        assert_eq!(["uct-ring", "uct-region"].map(|name| lines("/proc/self/maps", name)), [0, 0]);
        assert_eq!(lines("/proc/self/net/unix", "uct-"), 1, "only our own listener is left");
        drop(node);
        assert_eq!(segments(), 0, "a System V segment is left");
        for directory in directories {
            assert_eq!(listing(directory.to_str().unwrap()), [].into());
        }
    });
}
