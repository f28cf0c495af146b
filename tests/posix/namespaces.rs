//! Containers, the socket directory, and what is left after a kill.

use std::collections::BTreeSet;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID};
use uct::{Error, Iface, Posix, Rights, Settings, Transport, Tx};
use uct_conformance::case;
use uct_mm::settings::SOCKET_DIR;

use crate::os::Namespaces;
use crate::{assert_says, exercise, host, play_guest, posix};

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

#[test]
fn peers_in_other_pid_ipc_and_user_namespaces_work() {
    case!(posix(), |t| {
        let namespaces = Namespaces::or_skip(t, CLONE_NEWPID | CLONE_NEWIPC);
        let guest = t.role(|parent| {
            namespaces.run(|| {
                assert_eq!(process::id(), 1);
                play_guest(t.node(), parent);
            });
        });
        host(&mut t.node(), guest);
    });
}

#[test]
fn another_network_namespace_is_unreachable_and_the_error_says_so() {
    case!(posix(), |t| {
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
    });
}

#[test]
fn a_socket_directory_reaches_another_network_namespace() {
    case!(posix(), |t| {
        let namespaces = Namespaces::or_skip(t, CLONE_NEWNET);
        let guest = t.role(|parent| namespaces.run(|| play_guest(t.node(), parent)));
        let directory = Scratch::new();
        host(&mut t.node_with(&in_directory(directory.text())), guest);
        assert_eq!(listing(&directory.0), [].into());
    });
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

#[test]
fn a_dev_shm_of_one_mib_is_enough() {
    case!(posix(), |t| {
        let namespaces = Namespaces::or_skip(t, CLONE_NEWNS);
        let guest = t.role(|parent| play_guest(t.node(), parent));
        namespaces.run(|| {
            namespaces.mount_small(c"/dev/shm").unwrap();
            host(&mut t.node(), guest);
        });
    });
}

#[test]
fn nothing_is_left_after_a_kill() {
    case!(posix(), |t| {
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
            assert_eq!(lines("/proc/self/maps", "uct-ring"), 2);
            doomed.kill();
            assert_eq!(node.end_of(ep), Err(Error::PeerDied));

            assert_eq!(["uct-ring", "uct-region"].map(|name| lines("/proc/self/maps", name)), [0, 0]);
            assert_eq!(lines("/proc/self/net/unix", "uct-"), 1, "only our own listener is left");
            assert!(lines("/proc/sysvipc/shm", "\n") <= 1, "a System V segment is left");
            for directory in directories {
                assert_eq!(listing(directory.to_str().unwrap()), [].into());
            }
        });
    });
}
