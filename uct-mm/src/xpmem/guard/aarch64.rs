//! The routines that may fault, for aarch64. They use only ARMv8.0.
#![allow(unsafe_code)]

use std::arch::naked_asm;

use libc::mcontext_t;

use super::handler::{Outcome, Routine};

/// Each routine is padded to this many bytes, and the assembler refuses a longer one.
pub(super) const ACCESSES_WITHIN: usize = 128;

/// The arguments are in `x0` to `x5`, and the outcome in `x0` and `x1`. The barrier is there because a window's
/// access takes effect before all that follows it.
macro_rules! routines {
    ($($name:ident: $($line:literal)*;)*) => {
        $(#[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name(_: *mut u8, _: u64, _: u64, _: usize, _: usize, _: usize) -> Outcome {
            naked_asm!("2:", $($line,)* "dmb ish", "mov x1, #0", "ret", ".org 2b + {}", const ACCESSES_WITHIN)
        })*
        pub(super) static ROUTINES: &[Routine] = &[$($name),*];
    };
}

routines! {
    // In steps of 64 bytes, then of 8, then of 1.
    copy:
        "3: cmp x3, #64"
        "   b.lo 4f"
        "   ldp q0, q1, [x1], #32"
        "   ldp q2, q3, [x1], #32"
        "   stp q0, q1, [x0], #32"
        "   stp q2, q3, [x0], #32"
        "   sub x3, x3, #64"
        "   b 3b"
        "4: cmp x3, #8"
        "   b.lo 5f"
        "   ldr x6, [x1], #8"
        "   str x6, [x0], #8"
        "   sub x3, x3, #8"
        "   b 4b"
        "5: cbz x3, 6f"
        "   ldrb w6, [x1], #1"
        "   strb w6, [x0], #1"
        "   sub x3, x3, #1"
        "   b 5b"
        "6:";
    compare_swap_32:
        "3: ldaxr w6, [x0]"
        "   cmp w6, w2"
        "   b.ne 4f"
        "   stlxr w7, w1, [x0]"
        "   cbnz w7, 3b"
        "4: mov w0, w6";
    compare_swap_64:
        "3: ldaxr x6, [x0]"
        "   cmp x6, x2"
        "   b.ne 4f"
        "   stlxr w7, x1, [x0]"
        "   cbnz w7, 3b"
        "4: mov x0, x6";
}

#[unsafe(naked)]
unsafe extern "C" fn fail() -> Outcome {
    naked_asm!("mov x1, #1", "ret")
}

/// The address of the interrupted instruction, and a routine's last two arguments.
pub(super) fn position_and_range(registers: &mcontext_t) -> [usize; 3] {
    [registers.pc, registers.regs[4], registers.regs[5]].map(|value| value as usize)
}

pub(super) fn resume_at_fail(registers: &mut mcontext_t) {
    registers.pc = fail as *const () as u64;
}
