//! A `SIGBUS` handler that makes an assembly routine return a failure, and the safe calls of those routines.
//!
//! Mapping spare pages over the fault would need no assembly, but the driver kills a process that does so.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use libc::{SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS, siginfo_t};
use ucs::racy::{Racy, RacyMut};
use uct_core::{Error, Result, SetupError};

use super::machine::{self, ACCESSES_WITHIN, ROUTINES, compare_swap_32, compare_swap_64, copy};

/// What handled `SIGBUS` before.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Shows that the handler is installed. It stays so for the life of the process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard(());

/// What a routine returns, in two registers.
#[repr(C)]
pub(super) struct Outcome {
    value: u64,
    faulted: u64,
}

/// Its last two arguments are the range whose faults are caught. It leaves their registers, the stack and its
/// return address alone.
pub(super) type Routine = unsafe extern "C" fn(*mut u8, u64, u64, usize, usize, usize) -> Outcome;

impl Guard {
    pub(crate) fn install() -> Result<Self, SetupError> {
        static INSTALLED: OnceLock<Result<()>> = OnceLock::new();
        // SAFETY: zeros are a valid action, and the handler is installed only once it can find the previous one.
        let installed = INSTALLED.get_or_init(|| unsafe {
            let (mut previous, mut ours): (libc::sigaction, libc::sigaction) = mem::zeroed();
            libc::sigaction(SIGBUS, ptr::null(), &mut previous);
            PREVIOUS.get_or_init(|| previous);
            ours.sa_sigaction = on_sigbus as *const () as usize;
            (ours.sa_flags, ours.sa_mask) = (SA_SIGINFO | SA_ONSTACK, previous.sa_mask);
            match libc::sigaction(SIGBUS, &ours, ptr::null_mut()) {
                0 => Ok(()),
                _ => Err(Error::os("sigaction", io::Error::last_os_error())),
            }
        });
        installed.map(Self).map_err(|error| SetupError::new("guard against SIGBUS", error))
    }

    /// Copies as much as fits. One of the two lies in `attachment`.
    pub(super) fn copy(self, to: RacyMut<'_>, from: Racy<'_>, attachment: Racy<'_>) -> Result<()> {
        let (source, len) = (from.as_ptr().expose_provenance() as u64, to.len().min(from.len()));
        // SAFETY: both views hold `len` bytes.
        unsafe { copy(to.as_ptr(), source, 0, len, attachment.as_ptr().addr(), attachment.len()) }
            .checked()
            .map(drop)
    }

    /// Returns the old value of `word`, which has 4 or 8 bytes.
    pub(super) fn compare_swap(self, word: RacyMut<'_>, expected: u64, new: u64) -> Result<u64> {
        let routine: Routine = match word.len() {
            4 => compare_swap_32,
            8 => compare_swap_64,
            len => unreachable!("no word has {len} bytes"),
        };
        // SAFETY: the routine touches just the word.
        unsafe { routine(word.as_ptr(), new, expected, 0, word.as_ptr().addr(), word.len()) }.checked()
    }
}

impl Outcome {
    fn checked(self) -> Result<u64> {
        if self.faulted == 0 { Ok(self.value) } else { Err(Error::PeerDied) }
    }
}

unsafe extern "C" fn on_sigbus(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both. A routine has pushed nothing, so `fail` returns to the routine's caller.
    unsafe {
        let is_fault = (*info).si_code > 0;
        let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext;
        let [at, start, len] = machine::position_and_range(registers);
        let in_routine = ROUTINES.iter().any(|&routine| at.wrapping_sub(routine as usize) < ACCESSES_WITHIN);
        if is_fault && in_routine && (*info).si_addr().addr().wrapping_sub(start) < len {
            machine::resume_at_fail(registers);
        } else {
            pass_on(signal, info, context, is_fault);
        }
    }
}

/// # Safety
/// The arguments are those of the handler that calls it.
unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void, is_fault: bool) {
    type Plain = unsafe extern "C" fn(c_int);
    type WithInfo = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
    let (handler, flags) =
        PREVIOUS.get().map_or((SIG_DFL, 0), |action| (action.sa_sigaction, action.sa_flags));
    // SAFETY: the flags tell the handler's type, and both calls of the C library are async-signal-safe.
    unsafe {
        // A handler that runs once relies on the repeated fault to end the process.
        if flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, SIG_DFL);
        }
        match handler {
            SIG_IGN if !is_fault => {}
            SIG_DFL | SIG_IGN => {
                libc::signal(signal, SIG_DFL);
                libc::raise(signal);
            }
            _ if flags & SA_SIGINFO != 0 => mem::transmute::<usize, WithInfo>(handler)(signal, info, context),
            _ => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}
