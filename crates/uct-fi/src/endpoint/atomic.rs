//! Atomics. Each word of a vector is one operation of the library.

use std::ffi::c_int;

use uct::{Atomic, AtomicOp};

use super::operation::Extra;
use super::{Call, Endpoint, Target};
use crate::domain::Resources;
use crate::errno::{Errno, Result, check_flags, ensure};
use crate::memory::Results;
use crate::sys::*;

/// The three groups of calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Write,
    Fetch,
    Compare,
}

/// A type and an operation that go together.
#[derive(Clone, Copy)]
pub(crate) struct AtomicKind {
    pub(crate) family: Family,
    pub(crate) width: usize,
    op: c_int,
    is_signed: bool,
}

impl AtomicKind {
    pub(crate) fn new(family: Family, datatype: c_int, op: c_int) -> Result<Self> {
        let width = match datatype {
            FI_INT32 | FI_UINT32 => 4,
            FI_INT64 | FI_UINT64 => 8,
            _ => return Err(Errno::OPNOTSUPP),
        };
        let is_of_family = match op {
            FI_MIN..=FI_BXOR | FI_ATOMIC_WRITE => family != Family::Compare,
            FI_ATOMIC_READ => family == Family::Fetch,
            FI_CSWAP => family == Family::Compare,
            _ => false,
        };
        ensure(is_of_family, Errno::OPNOTSUPP)?;
        Ok(Self { family, width, op, is_signed: matches!(datatype, FI_INT32 | FI_INT64) })
    }

    pub(crate) fn has_operands(self) -> bool {
        self.op != FI_ATOMIC_READ
    }

    /// The operation on the word with this `index`. An operand that it has none of counts as zero.
    pub(crate) fn on_word(self, index: usize, operands: &[u8], expected: &[u8]) -> Atomic {
        fn word<const N: usize>(bytes: &[u8], index: usize) -> [u8; N] {
            bytes.as_chunks().0.get(index).copied().unwrap_or([0; N])
        }
        match self.width {
            4 => self
                .with(u32::from_ne_bytes(word(operands, index)), u32::from_ne_bytes(word(expected, index)))
                .into(),
            _ => self
                .with(u64::from_ne_bytes(word(operands, index)), u64::from_ne_bytes(word(expected, index)))
                .into(),
        }
    }

    fn with<T>(self, value: T, expected: T) -> AtomicOp<T> {
        match self.op {
            FI_MIN if self.is_signed => AtomicOp::SignedMin(value),
            FI_MAX if self.is_signed => AtomicOp::SignedMax(value),
            FI_MIN => AtomicOp::Min(value),
            FI_MAX => AtomicOp::Max(value),
            FI_SUM => AtomicOp::Add(value),
            FI_PROD => AtomicOp::Mul(value),
            FI_LOR => AtomicOp::LogicalOr(value),
            FI_LAND => AtomicOp::LogicalAnd(value),
            FI_LXOR => AtomicOp::LogicalXor(value),
            FI_BOR | FI_ATOMIC_READ => AtomicOp::Or(value),
            FI_BAND => AtomicOp::And(value),
            FI_BXOR => AtomicOp::Xor(value),
            FI_ATOMIC_WRITE => AtomicOp::Swap(value),
            _ => AtomicOp::CompareSwap { expected, new: value },
        }
    }
}

impl Endpoint {
    /// Applies `words`, of which there is at least one, from `at` on.
    pub(crate) fn apply(
        &mut self,
        family: Family,
        at: Target,
        words: &[Atomic],
        results: Results,
        call: Call,
        resources: &mut Resources,
    ) -> Result<()> {
        check_flags(call.flags.unwrap_or(0), !FI_REMOTE_CQ_DATA)?;
        let kind = FI_ATOMIC | if family == Family::Write { FI_WRITE } else { FI_READ };
        let (flags, ep, operation) = self.begin_access(kind, call, resources)?;
        let mut tickets = Vec::with_capacity(words.len());
        let posted = words.iter().enumerate().try_for_each(|(index, &word)| {
            self.worker.atomic_raw(at.at(ep, index * word.width()), word).map(|ticket| tickets.push(ticket))
        });
        if let (Err(error), []) = (posted, &tickets[..]) {
            return self.refuse(ep, operation, error, resources);
        }
        let is_injected = flags & FI_INJECT != 0 && family == Family::Write && !operation.is_queued;
        let extra = Extra { results, failure: posted.err(), ..Extra::new(ep, is_injected) };
        self.operations.insert_with(&tickets, operation, extra);
        Ok(())
    }
}
