//! Finds out in advance whether the kernel allows the copies, and says why not.

use std::fs;

use rustix::process::{PTracer, Pid, getpid, set_ptracer};
use rustix::thread::{CapabilitySet, capabilities};
use uct_core::transport::Direction;
use uct_core::{Error, Result, SetupError};

use super::guard::{Guard, SCRIBBLE_AT};
use super::process::Remote;

const OTHER_PIDS: Error = Error::Unreachable("it is in another PID namespace, which cma cannot cross");
const DENIED: Error = Error::Unreachable(
    "cma may not ptrace it: it is of another user or user namespace, is not dumpable, or Yama or seccomp forbids it",
);

/// Checks what does not depend on the peer.
pub(super) fn check(guard: &Guard, any_ptracer: bool) -> Result<(), SetupError> {
    let refused = |cause: &str, remedy| SetupError::new("use cross-memory attach", cause).with_remedy(remedy);
    if probe(Some(getpid()), guard.address(), guard.mark()).is_err() {
        let cause = "process_vm_readv or process_vm_writev is denied, by seccomp or by the kernel's build";
        return Err(refused(cause, "allow both calls in the seccomp profile, or use posix"));
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok();
    let is_privileged =
        capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE));
    judge_yama(scope.as_deref().map(str::trim), is_privileged, any_ptracer)
        .map_err(|(why, how)| refused(why, how))?;
    if any_ptracer {
        // A kernel without Yama refuses this, and does not need it.
        let _ = set_ptracer(PTracer::Any);
    }
    Ok(())
}

/// Gives the cause and the remedy.
fn judge_yama(
    scope: Option<&str>,
    is_privileged: bool,
    any_ptracer: bool,
) -> Result<(), (&'static str, &'static str)> {
    match scope {
        Some("1") if !is_privileged && !any_ptracer => Err((
            "Yama lets only its ancestors ptrace this process",
            "set UCT_CMA_ANY_PTRACER=yes, which lets any process of this user do so",
        )),
        Some("2") if !is_privileged => {
            Err(("Yama allows ptrace only with CAP_SYS_PTRACE", "lower the sysctl kernel.yama.ptrace_scope"))
        }
        Some("3") => Err(("Yama forbids ptrace until the next boot", "use posix")),
        _ => Ok(()),
    }
}

/// Reads the peer's mark, and only then writes to its guard.
pub(super) fn probe(pid: Option<Pid>, guard: u64, mark: u64) -> Result<Remote> {
    let (remote, mut word) = (Remote { pid: pid.ok_or(OTHER_PIDS)?, guard }, [0; 8]);
    let tried = remote.copy_slice(Direction::Get, guard, &mut word).and_then(|()| match word {
        _ if word != mark.to_ne_bytes() => Err(Error::Protocol("its guard page does not hold its mark")),
        _ => remote.copy_slice(Direction::Put, guard.wrapping_add(SCRIBBLE_AT), &mut word),
    });
    match tried {
        Ok(()) => Ok(remote),
        Err(Error::Os { errno: libc::EPERM | libc::EACCES | libc::ENOSYS, .. }) => Err(DENIED),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yama_is_judged_by_scope_privilege_and_consent() {
        let allows = |scope| {
            [(false, false), (false, true), (true, false)]
                .map(|(is_privileged, any_ptracer)| judge_yama(scope, is_privileged, any_ptracer).is_ok())
        };
        assert_eq!([None, Some("0")].map(allows), [[true; 3]; 2]);
        assert_eq!(allows(Some("1")), [false, true, true]);
        assert_eq!(allows(Some("2")), [false, false, true]);
        assert_eq!(allows(Some("3")), [false; 3]);
    }
}
