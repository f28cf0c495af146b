//! Open MPI's launcher, confined to network namespaces, since it listens on every interface that it sees.
//!
//! The tests of several crates include this file by its path, beside `netns`.
#![allow(dead_code, reason = "each test program uses only some of it")]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::netns::{CABLE, Host, IPS, skip};

/// Where this variable is set, a test that finds no `mpirun` fails instead of being skipped.
const REQUIRED: &str = "REQUIRE_MPIRUN";

pub(crate) struct Cluster {
    first: Host,
    second: Option<Host>,
    folder: TempDir,
}

impl Cluster {
    /// One host that has only loopback. `None` means that the test was skipped.
    pub(crate) fn of_one() -> Option<Self> {
        let [first] = find_mpirun().and_then(|()| Host::several()).inspect_err(|why| skip(why)).ok()?;
        first.ip("link set dev lo up");
        Some(Self { first, second: None, folder: TempDir::new().unwrap() })
    }

    /// Two hosts, of which each gets half of the ranks.
    pub(crate) fn of_two() -> Option<Self> {
        let [first, second] = find_mpirun().and_then(|()| Host::pair()).inspect_err(|why| skip(why)).ok()?;
        let folder = TempDir::new().unwrap();
        // It stands in for ssh, and so gets a host and then the words of a shell command.
        let namespace = second.path();
        let agent = format!(
            "#!/bin/sh\nshift\nexec nsenter --net={namespace} unshare --uts sh -c \"hostname second && $*\"\n"
        );
        fs::write(folder.path().join("agent"), agent).unwrap();
        fs::set_permissions(folder.path().join("agent"), Permissions::from_mode(0o700)).unwrap();
        Some(Self { first, second: Some(second), folder })
    }

    /// The hosts of a cluster [of two](Self::of_two). `mpirun` itself uses only [`CABLE`] between them.
    pub(crate) fn hosts(&self) -> [&Host; 2] {
        [&self.first, self.second.as_ref().expect("the cluster has two hosts")]
    }

    /// An `mpirun` that lacks only its program. It ends the job after 50 s.
    pub(crate) fn mpirun(&self, ranks: u32) -> Command {
        let mut command = Command::new("mpirun");
        command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "50"]);
        if self.second.is_some() {
            command
                .args(["--host", &format!("{}:{half},{}:{half}", IPS[0], IPS[1], half = ranks.div_ceil(2))]);
            command.args(["--mca", "plm_rsh_agent"]).arg(self.folder.path().join("agent"));
        }
        command.args(["--mca", "oob_tcp_if_include", if self.second.is_some() { CABLE } else { "lo" }]);
        // A verbs device of the machine would be seen from any namespace.
        command.args(["-x", "UCT_TLS=^rc", "-n", &ranks.to_string()]);
        self.confine(&mut command);
        command
    }

    /// Has `command` start on the first host.
    pub(crate) fn confine<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        self.first.adopt(command);
        command.env("TMPDIR", self.folder.path()).stdin(Stdio::null())
    }
}

fn find_mpirun() -> Result<(), String> {
    let version = Command::new("mpirun").arg("--version").output();
    if version.is_ok_and(|version| String::from_utf8_lossy(&version.stdout).contains("Open MPI")) {
        return Ok(());
    }
    assert!(std::env::var_os(REQUIRED).is_none(), "{REQUIRED} is set, but Open MPI's mpirun is missing");
    Err("it needs Open MPI's mpirun (Debian: openmpi-bin)".to_owned())
}
