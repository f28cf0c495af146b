//! What the kernel counts for a thread.
#![allow(unsafe_code)]

/// How often this thread has had to leave its CPU to another, which includes each yield that let one run.
pub fn preemptions() -> u64 {
    // SAFETY: the struct holds only integers, and the call writes nothing else.
    unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nivcsw as u64
    }
}
