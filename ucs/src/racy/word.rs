//! Atomic operations on a word of racy memory.
//!
//! Rust leaves it undefined when atomics of different widths race on the same bytes, and peers and threads may use
//! both widths, and copies, on one word. Processors define it. So no atomic type of Rust is laid over such a word:
//! each operation is machine code that the compiler cannot see into, as the [copies](super::copy) are.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::RacyMut;

/// An aligned `u32` or `u64` in racy memory. Its operations are sequentially consistent, and return its old value.
#[derive(Clone, Copy, Debug)]
pub struct RacyWord<'a, T> {
    word: *mut T,
    borrow: PhantomData<RacyMut<'a>>,
}

macro_rules! words {
    ($($type:ident, $make:ident, $x86:literal, $aarch64:literal, $atomic:ident;)*) => {$(
        impl<'a> RacyMut<'a> {
            /// The word at `offset`, if it lies inside and is aligned.
            #[inline]
            pub fn $make(self, offset: usize) -> Option<RacyWord<'a, $type>> {
                let word = self.slice(offset, size_of::<$type>())?.as_ptr().cast::<$type>();
                word.addr().is_multiple_of(size_of::<$type>()).then_some(RacyWord { word, borrow: PhantomData })
            }
        }

        impl RacyWord<'_, $type> {
            /// Stores `new` if it holds `expected`.
            #[inline]
            pub fn compare_swap(self, expected: $type, new: $type) -> $type {
                let old: $type;
                // SAFETY: the word is aligned, and writable for as long as it is borrowed.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!(
                        concat!("lock cmpxchg [{}], {:", $x86, "}"),
                        in(reg) self.word, in(reg) new, inout("rax") expected => old, options(nostack),
                    );
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!(
                        concat!("2: ldaxr {old:", $aarch64, "}, [{word}]"),
                        concat!("cmp {old:", $aarch64, "}, {expected:", $aarch64, "}"),
                        "b.ne 3f",
                        concat!("stlxr {lost:w}, {new:", $aarch64, "}, [{word}]"),
                        "cbnz {lost:w}, 2b",
                        "3: dmb ish",
                        word = in(reg) self.word, expected = in(reg) expected, new = in(reg) new,
                        old = out(reg) old, lost = out(reg) _, options(nostack),
                    );
                    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
                    {
                        use std::sync::atomic::{Ordering::SeqCst, $atomic};
                        static OPAQUE: unsafe fn(*mut $type, $type, $type) -> $type = |word, expected, new| {
                            // SAFETY: as above.
                            let word = unsafe { $atomic::from_ptr(word) };
                            word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|old| old)
                        };
                        old = std::ptr::read_volatile(&OPAQUE)(self.word, expected, new);
                    }
                }
                old
            }

            /// Adds `value`, and wraps around.
            #[inline]
            pub fn fetch_add(self, value: $type) -> $type {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as in `compare_swap`.
                return unsafe {
                    let old: $type;
                    std::arch::asm!(
                        concat!("lock xadd [{}], {:", $x86, "}"),
                        in(reg) self.word, inout(reg) value => old, options(nostack),
                    );
                    old
                };
                #[cfg(not(target_arch = "x86_64"))]
                self.update(|old| old.wrapping_add(value))
            }

            /// Stores what `change` makes of its value.
            #[inline]
            pub fn update(self, change: impl Fn($type) -> $type) -> $type {
                let mut guess = [0; size_of::<$type>()];
                // SAFETY: the word is readable. A torn value only costs one more round.
                unsafe { super::copy::copy(guess.as_mut_ptr(), self.word.cast(), guess.len()) };
                let mut expected = $type::from_ne_bytes(guess);
                loop {
                    match self.compare_swap(expected, change(expected)) {
                        old if old == expected => return old,
                        old => expected = old,
                    }
                }
            }
        }
    )*};
}

words! {
    u32, atomic_u32, "e", "w", AtomicU32;
    u64, atomic_u64, "r", "x", AtomicU64;
}
