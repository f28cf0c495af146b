//! The peer of `--local`: where it runs, and that it never stays behind.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_setaffinity};
use tempfile::TempDir;

use crate::harness::{
    Running, command, cpus, eventually, perftest, run, skip, tests_and_layouts, turn, write,
};

const ENDLESS: &str = "-n 1e12";

pub(crate) fn status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

pub(crate) fn is_gone(pid: u32) -> bool {
    status(pid, "State").is_none_or(|state| state.starts_with('Z'))
}

pub(crate) fn children(parent: u32) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| status(pid, "PPid") == Some(parent.to_string())).collect()
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Starts a long test, and returns it with its peer once that is under way.
pub(crate) fn start(words: &str) -> (Running, u32) {
    let running = Running::start(&mut command(&format!("--local {ENDLESS} {words}")));
    let peer = eventually("the peer", || children(running.child.id()).pop());
    let rings =
        || Some(fs::read_to_string(format!("/proc/{peer}/maps")).ok()?.matches("memfd:uct-ring").count());
    eventually("the connection", || rings().filter(|&count| count >= 2));
    sleep(Duration::from_millis(50));
    (running, peer)
}

#[test]
fn the_sides_are_pinned_to_the_first_two_cpus_or_as_told() {
    let _turn = turn();
    let [first, second, ..] = cpus()[..] else { return skip("pinning two sides needs two CPUs") };
    for (flag, expected) in
        [(String::new(), [first, second]), (format!("-c {second},{first}"), [second, first])]
    {
        let (running, peer) = start(&format!("-t am_lat {flag}"));
        let pinned = [running.child.id(), peer].map(|pid| status(pid, "Cpus_allowed_list").unwrap());
        assert_eq!(pinned, expected.map(|cpu| cpu.to_string()));
    }
}

#[test]
fn one_cpu_is_enough() {
    let _turn = turn();
    // Only this thread is confined, and what it starts.
    let confined = std::thread::spawn(|| {
        let mut one = CpuSet::new();
        one.set(cpus()[0]);
        sched_setaffinity(None, &one).unwrap();
        for (test, layout) in tests_and_layouts() {
            perftest(&format!("--local -t {test} -D {layout} -n 100")).succeeded();
        }
        // Sides that spun would take a time slice for each turn, and so minutes.
        perftest("--local -t am_lat -n 50000").succeeded();
        let overview = perftest("--local");
        assert!(
            overview.succeeded().contains("am_bw") && overview.took < Duration::from_secs(10),
            "{overview:?}"
        );
    });
    confined.join().unwrap();
}

#[test]
fn a_side_that_waits_asleep_uses_no_cpu() {
    let _turn = turn();
    for test in ["am_lat", "am_bw -s 8k", "put_bw --verify", "get --verify", "fadd"] {
        perftest(&format!("--local -t {test} -n 2000 --wait sleep")).succeeded();
    }
    let (running, peer) = start("-t am_lat --wait sleep");
    signal(peer, Signal::STOP);
    eventually("sleep", || status(running.child.id(), "State").filter(|state| state.starts_with('S')));
}

#[test]
fn the_death_of_the_peer_is_one_line() {
    let _turn = turn();
    for test in
        ["am_lat", "am_bw", "am_lat --wait sleep", "put_lat", "put_bw", "get_bw -s 1M", "add_lat", "fadd"]
    {
        let (running, peer) = start(&format!("-t {test}"));
        signal(peer, Signal::KILL);
        let killed = Instant::now();
        running.end().failed_with("the peer died");
        assert!(killed.elapsed() < Duration::from_secs(10), "{test}");
    }
}

#[test]
fn the_peer_ends_with_its_parent_even_while_stopped() {
    let _turn = turn();
    for (test, how) in [("am_lat", Signal::KILL), ("put_bw", Signal::TERM)] {
        let (running, peer) = start(&format!("-t {test}"));
        signal(peer, Signal::STOP);
        signal(running.child.id(), how);
        eventually("the peer's end", || is_gone(peer).then_some(()));
    }
}

#[test]
fn output_that_cannot_be_written_is_one_line_and_leaves_no_peer() {
    let _turn = turn();
    let mut command = command("--local -t am_lat -n 10");
    let mut child =
        command.stdout(File::create("/dev/full").unwrap()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(eventually("the end", || child.try_wait().unwrap()).code(), Some(1));
    // The peer shares this pipe, so a read that would block means that it lives.
    let (mut pipe, mut err) = (child.stderr.take().unwrap(), String::new());
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    pipe.read_to_string(&mut err).unwrap();
    assert!(err.lines().count() == 1 && err.contains("cannot write the results"), "{err}");
}

#[test]
fn a_batch_starts_another_peer_when_one_dies() {
    let _turn = turn();
    let folder = TempDir::new().unwrap();
    let batch = write(&folder, "cases", "endless -t am_lat\nnext -t am_lat -n 10");
    let (running, peer) = start(&format!("--json -b {}", batch.display()));
    signal(peer, Signal::KILL);
    let ended = running.end();
    assert!(ended.err.contains("skipped endless: the peer died") && ended.out.contains("next"), "{ended:?}");
}

#[test]
#[expect(unsafe_code, reason = "only a hook before exec can set what the program inherits")]
fn inherited_signal_settings_and_closed_streams_do_no_harm() {
    const SIGNALS: [i32; 5] = [libc::SIGCHLD, libc::SIGPIPE, libc::SIGINT, libc::SIGTERM, libc::SIGALRM];
    let _turn = turn();
    let inheritances: [fn(); 3] = [
        // SAFETY: ignoring a signal runs no code.
        || SIGNALS.iter().for_each(|&signal| _ = unsafe { libc::signal(signal, libc::SIG_IGN) }),
        // SAFETY: a set of all zeros is valid, and outlives the calls.
        || unsafe {
            let mut set = std::mem::zeroed();
            SIGNALS.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        },
        // SAFETY: nothing uses these between here and the exec.
        || (0..3).for_each(|fd| _ = unsafe { libc::close(fd) }),
    ];
    for inherit in inheritances {
        for test in ["am_lat", "tag_bw -x tcp -T 2", "alltoall --ranks 3", "get --idle-peers 2"] {
            let mut command = command(&format!("--local -n 10 -t {test}"));
            let hook = move || {
                inherit();
                Ok(())
            };
            // SAFETY: the hook makes only calls that are safe after a fork.
            run(unsafe { command.pre_exec(hook) }).succeeded();
        }
    }
}
