//! The signal settings that this process inherits.
//!
//! Only `SIGCHLD` needs to change. A parent that ignores or blocks another signal, as `nohup` does, means it.

/// Undoes an inherited `SIG_IGN` for `SIGCHLD`, under which a child leaves no status and its id may be reused at once.
#[expect(unsafe_code, reason = "neither std nor rustix sets a signal's action")]
pub(crate) fn keep_dead_children() {
    // SAFETY: the default action runs no code in this process, and nothing here has a handler that it would replace.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}
