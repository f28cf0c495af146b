//! The routines that may fault, for x86-64.
#![allow(unsafe_code)]

use std::arch::naked_asm;

use libc::{REG_R8, REG_R9, REG_RIP, mcontext_t};

use super::handler::{Outcome, Routine};

/// A routine's one access starts within this many bytes, and each routine is longer.
pub(super) const ACCESSES_WITHIN: usize = 4;

/// The arguments are in `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`, and the outcome in `rax` and `rdx`.
macro_rules! routines {
    ($($name:ident: $code:literal;)*) => {
        $(#[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name(_: *mut u8, _: u64, _: u64, _: usize, _: usize, _: usize) -> Outcome {
            naked_asm!($code, "xor edx, edx", "ret")
        })*
        pub(super) static ROUTINES: &[Routine] = &[$($name),*];
    };
}

routines! {
    copy: "rep movsb";
    compare_swap_32: "mov eax, edx; lock cmpxchg [rdi], esi";
    compare_swap_64: "mov rax, rdx; lock cmpxchg [rdi], rsi";
}

#[unsafe(naked)]
unsafe extern "C" fn fail() -> Outcome {
    naked_asm!("mov edx, 1", "ret")
}

/// The address of the interrupted instruction, and a routine's last two arguments.
pub(super) fn position_and_range(registers: &mcontext_t) -> [usize; 3] {
    [REG_RIP, REG_R8, REG_R9].map(|name| registers.gregs[name as usize] as usize)
}

pub(super) fn resume_at_fail(registers: &mut mcontext_t) {
    registers.gregs[REG_RIP as usize] = fail as *const () as i64;
}
