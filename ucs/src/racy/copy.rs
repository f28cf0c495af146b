//! The copy kernels.
//!
//! `ptr::copy` on bytes that race is undefined behaviour, and Rust has no byte-wise atomic copy yet. So every
//! access here is made by machine code that the compiler cannot see into. Such code may do whatever some Rust
//! code could have done, and these moves do what relaxed atomic loads and stores of each byte could.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::LazyLock;

use crate::settings::{Setting, Settings, Size};

/// The length from which a copy to a peer bypasses the cache.
pub static STREAM_FROM: Setting<Option<Size>> = Setting::new(
    "STREAM_FROM",
    "auto",
    "Length from which a put into shared memory uses stores that bypass the cache; inf for never",
);

/// The length from which [`RacyMut::stream_from`](super::RacyMut::stream_from) beats a plain copy here.
pub fn stream_threshold(settings: &Settings) -> usize {
    // A plain streaming loop wins on AMD once the data outgrows a last-level cache, and loses on Intel.
    settings
        .get(&STREAM_FROM)
        .map_or_else(|| if machine::is_amd() { 16 << 20 } else { usize::MAX }, |size| size.0)
}

/// Copies `len` bytes. The ranges may overlap.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes, and no reference forbids either access.
#[inline(always)]
pub(super) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: every access lies within the `len` bytes that the caller vouches for.
    unsafe {
        if len == 8 {
            machine::store(to, machine::load(from));
        } else if len.wrapping_sub(8) <= 8 {
            let (first, last) = (machine::load(from), machine::load(from.add(len - 8)));
            machine::store(to, first);
            machine::store(to.add(len - 8), last);
        } else if !machine::copy_line(to, from, len) {
            opaque_memmove(to, from, len);
        }
    }
}

/// As [`copy`], with stores that bypass the cache where the CPU has them.
///
/// # Safety
/// As for [`copy`].
pub(super) unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    let overlapping = to.addr().abs_diff(from.addr()) < len;
    let head = to.align_offset(64).min(len);
    // SAFETY: the three parts tile the `len` bytes that the caller vouches for.
    unsafe {
        if overlapping {
            return copy(to, from, len);
        }
        copy(to, from, head);
        let done = head + machine::stream_blocks(to.add(head), from.add(head), len - head);
        copy(to.add(done), from.add(done), len - done);
    }
}

/// Starts to fetch the cache line at `address` for writing. Any address will do.
#[inline(always)]
#[doc(hidden)] // For sibling crates, and no part of the API.
pub fn prefetch_for_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing and never faults.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Whether [`prefetch_for_write`] takes a line from a CPU that polls it. On AMD that takes a store.
#[doc(hidden)] // For sibling crates, and no part of the API.
pub fn prefetch_takes_lines() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| cfg!(target_arch = "x86_64") && !machine::is_amd());
    *ANSWER
}

/// The C library's tuned copy, called through a pointer whose value the compiler may not assume.
#[inline(always)]
unsafe fn opaque_memmove(to: *mut u8, from: *const u8, len: usize) {
    static MEMMOVE: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void = libc::memmove;
    // SAFETY: the static is initialised, and the caller vouches for both ranges.
    unsafe { std::ptr::read_volatile(&MEMMOVE)(to.cast(), from.cast(), len) };
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use std::arch::asm;

    #[inline(always)]
    pub(super) unsafe fn load(from: *const u8) -> u64 {
        let word;
        // SAFETY: the caller vouches for 8 readable bytes.
        unsafe {
            asm!("mov {}, [{}]", lateout(reg) word, in(reg) from, options(nostack, readonly, preserves_flags))
        };
        word
    }

    #[inline(always)]
    pub(super) unsafe fn store(to: *mut u8, word: u64) {
        // SAFETY: the caller vouches for 8 writable bytes.
        unsafe { asm!("mov [{}], {}", in(reg) to, in(reg) word, options(nostack, preserves_flags)) };
    }

    /// Copies 16 to 64 bytes, for which a call would cost more than the copy. Returns false for any other length.
    #[inline(always)]
    pub(super) unsafe fn copy_line(to: *mut u8, from: *const u8, len: usize) -> bool {
        let last = len.wrapping_sub(16);
        if last > 48 {
            return false;
        }
        // SAFETY: the caller vouches for `len` bytes, and each of the four moves starts at most at `last`.
        unsafe {
            asm!(
                "movups {a}, [{from}]", "movups {b}, [{from} + {second}]",
                "movups {c}, [{from} + {third}]", "movups {d}, [{from} + {last}]",
                "movups [{to}], {a}", "movups [{to} + {second}], {b}",
                "movups [{to} + {third}], {c}", "movups [{to} + {last}], {d}",
                from = in(reg) from, to = in(reg) to,
                second = in(reg) last.min(16), third = in(reg) last.saturating_sub(16), last = in(reg) last,
                a = out(xmm_reg) _, b = out(xmm_reg) _, c = out(xmm_reg) _, d = out(xmm_reg) _,
                options(nostack, preserves_flags),
            );
        }
        true
    }

    pub(super) fn is_amd() -> bool {
        #[allow(unused_unsafe, reason = "the call is safe only in newer compilers")]
        // SAFETY: every x86-64 CPU has `cpuid`.
        let vendor = unsafe { std::arch::x86_64::__cpuid(0) };
        vendor.ebx == u32::from_le_bytes(*b"Auth")
    }

    /// Streams whole 128-byte blocks to `to`, which is 64-byte aligned, and returns the bytes moved.
    pub(super) unsafe fn stream_blocks(to: *mut u8, from: *const u8, len: usize) -> usize {
        let len = len & !127;
        if len == 0 || !is_x86_feature_detected!("avx") {
            return 0;
        }
        // SAFETY: the CPU has AVX, and the caller vouches for the ranges. The closing `sfence` orders these
        // stores before any later one, as the rest of the program assumes.
        unsafe {
            asm!(
                "2:",
                "vmovdqu ymm0, [rsi]", "vmovdqu ymm1, [rsi + 32]",
                "vmovdqu ymm2, [rsi + 64]", "vmovdqu ymm3, [rsi + 96]",
                "vmovntdq [rdi], ymm0", "vmovntdq [rdi + 32], ymm1",
                "vmovntdq [rdi + 64], ymm2", "vmovntdq [rdi + 96], ymm3",
                "add rsi, 128", "add rdi, 128", "sub rcx, 128",
                "jnz 2b",
                "sfence", "vzeroupper",
                inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _,
                clobber_abi("C"), options(nostack),
            );
        }
        len
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod machine {
    #[inline(always)]
    pub(super) unsafe fn load(from: *const u8) -> u64 {
        let mut word = 0_u64;
        // SAFETY: the caller vouches for 8 readable bytes.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("ldr {}, [{}]", inout(reg) word, in(reg) from, options(nostack, readonly));
            #[cfg(not(target_arch = "aarch64"))]
            super::opaque_memmove((&raw mut word).cast(), from, 8);
        }
        word
    }

    #[inline(always)]
    pub(super) unsafe fn store(to: *mut u8, word: u64) {
        // SAFETY: the caller vouches for 8 writable bytes.
        unsafe {
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("str {}, [{}]", in(reg) word, in(reg) to, options(nostack));
            #[cfg(not(target_arch = "aarch64"))]
            super::opaque_memmove(to, (&raw const word).cast(), 8);
        }
    }

    #[inline(always)]
    pub(super) unsafe fn copy_line(_to: *mut u8, _from: *const u8, _len: usize) -> bool {
        false
    }

    pub(super) fn is_amd() -> bool {
        false
    }

    pub(super) unsafe fn stream_blocks(_to: *mut u8, _from: *const u8, _len: usize) -> usize {
        0
    }
}
