//! Racy views behave as slices do, and a race can only mix the bytes that were written.

use std::ops::Range;
use std::sync::Arc;
use std::thread;

use proptest::prelude::*;
use ucs::alloc::Request;
use ucs::racy::{Memory, Racy, RacyMut, STREAM_FROM, stream_threshold};
use ucs::settings::{Settings, Size};

type Kernel = fn(RacyMut<'_>, Racy<'_>) -> usize;

const KERNELS: [Kernel; 2] = [|to, from| to.copy_from(from), |to, from| to.stream_from(from)];

/// Has a period that no block size of a kernel divides, so a misplaced block shows.
fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

/// Mostly small, and otherwise where a sum overflows.
fn position() -> impl Strategy<Value = usize> {
    prop_oneof![8 => 0..40_usize, 1 => usize::MAX - 40..=usize::MAX, 1 => Just(isize::MAX as usize)]
}

/// A part of 8192 bytes, often of a length at which kernels change method.
fn part() -> impl Strategy<Value = Range<usize>> {
    let (start, len) = (prop_oneof![0..32_usize, 0..4096_usize], prop_oneof![0..20_usize, 0..4096_usize]);
    (start, len).prop_map(|(start, len)| start..start + len)
}

proptest! {
    #[test]
    fn slicing_agrees_with_slices(total in 0..40_usize, offset in position(), len in position()) {
        let mut bytes = pattern(total);
        let part = bytes.get(offset..).and_then(|rest| rest.get(..len)).map(<[u8]>::to_vec);
        let halves = bytes.split_at_checked(offset).map(|(head, tail)| (head.to_vec(), tail.to_vec()));

        let view = Racy::from(&bytes[..]);
        prop_assert_eq!((view.len(), view.is_empty(), view.as_ptr()), (total, total == 0, bytes.as_ptr()));
        prop_assert_eq!(&view.slice(offset, len).map(Racy::to_vec), &part);
        prop_assert_eq!(&view.split_at(offset).map(|(head, tail)| (head.to_vec(), tail.to_vec())), &halves);

        let (view, read) = (RacyMut::from(&mut bytes[..]), |view: RacyMut<'_>| view.readable().to_vec());
        prop_assert_eq!(view.slice(offset, len).map(read), part);
        prop_assert_eq!(view.split_at(offset).map(|(head, tail)| (read(head), read(tail))), halves);
    }

    #[test]
    fn copies_within_one_memory_agree_with_copy_within(from in part(), to in part()) {
        let len = from.len().min(to.len());
        let mut expected = pattern(8192);
        expected.copy_within(from.start..from.start + len, to.start);
        for kernel in KERNELS {
            let mut bytes = pattern(8192);
            let view = RacyMut::from(&mut bytes[..]);
            let part = |range: &Range<usize>| view.slice(range.start, range.len()).unwrap();
            prop_assert_eq!(kernel(part(&to), part(&from).readable()), len);
            prop_assert_eq!(&bytes, &expected);
        }
    }

    #[test]
    fn copy_to_moves_what_fits(source_len in 0..40_usize, sink_len in 0..40_usize) {
        let (source, mut sink, len) = (pattern(source_len), vec![0xff; sink_len], source_len.min(sink_len));
        prop_assert_eq!(Racy::from(&source[..]).copy_to(&mut sink), len);
        prop_assert_eq!(sink, [&source[..len], &vec![0xff; sink_len - len]].concat());
    }
}

#[test]
fn every_short_length_at_every_alignment_leaves_its_neighbours_alone() {
    let source = pattern(512);
    for (kernel, start) in KERNELS.into_iter().flat_map(|kernel| (0..64).map(move |start| (kernel, start))) {
        for len in 0..400 {
            let (mut sink, mut expected, source) = ([0xff; 512], [0xff; 512], &source[len % 7..][..len]);
            expected[start..][..len].copy_from_slice(source);
            assert_eq!(kernel((&mut sink[start..]).into(), source.into()), len);
            assert_eq!(sink, expected, "{len} bytes at {start}");
        }
    }
}

#[test]
fn long_copies_are_whole() {
    let source = pattern((3 << 20) + 77);
    for kernel in KERNELS {
        let mut sink = vec![0; source.len() + 1];
        assert_eq!(kernel((&mut sink[1..]).into(), source[..].into()), source.len());
        assert!(sink[1..] == source);
    }
}

#[test]
fn atomics_need_an_aligned_word_inside() {
    let memory = Memory::from(Request::new("test", 20).allocate().unwrap()).truncated(20);
    let view = memory.bytes_mut().unwrap();
    let offsets = || (0..32).chain(usize::MAX - 8..=usize::MAX);
    assert_eq!(offsets().filter(|&at| view.atomic_u64(at).is_some()).collect::<Vec<_>>(), [0, 8]);
    assert_eq!(offsets().filter(|&at| view.atomic_u32(at).is_some()).collect::<Vec<_>>(), [0, 4, 8, 12, 16]);
    assert!(view.slice(1, 16).unwrap().atomic_u64(0).is_none(), "the address counts, not the offset");

    view.atomic_u64(8).unwrap().update(|_| u64::MAX);
    view.atomic_u32(16).unwrap().update(|_| u32::from_ne_bytes([1; 4]));
    assert_eq!(memory.bytes().to_vec(), [&[0; 8][..], &[0xff; 8], &[1; 4]].concat());
}

#[test]
fn atomics_of_both_widths_lose_no_update_on_one_word() {
    const ROUNDS: u32 = 100_000;
    let memory = Memory::from(Request::new("test", 8).allocate().unwrap());
    let view = || memory.bytes_mut().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..ROUNDS).for_each(|_| _ = view().atomic_u64(0).unwrap().fetch_add(1 << 32 | 1)));
        scope.spawn(|| (0..ROUNDS).for_each(|_| _ = view().atomic_u32(0).unwrap().update(|old| old + 1)));
        (0..ROUNDS).for_each(|_| _ = view().atomic_u32(4).unwrap().fetch_add(1));
    });
    assert_eq!([0, 4].map(|at| view().atomic_u32(at).unwrap().compare_swap(0, 0)), [2 * ROUNDS; 2]);
}

#[test]
fn memory_takes_a_vector_in_place_and_hides_it() {
    let vec = pattern(100);
    let address = vec.as_ptr();
    let memory = Memory::from(vec).truncated(10).truncated(1000);
    assert_eq!((memory.bytes().as_ptr(), memory.bytes().to_vec()), (address, pattern(10)));
    assert!(memory.owner::<Vec<u8>>().is_none(), "the vector would give a slice");
    assert_eq!(Memory::from(Vec::new()).bytes().to_vec(), []);
}

#[test]
#[allow(unsafe_code)]
fn raw_memory_keeps_its_owner_and_its_rights() {
    let owner = Arc::new(());
    // SAFETY: the bytes are static, and declared read-only.
    let memory = unsafe { Memory::from_raw(b"fixed"[..].into(), false, Arc::clone(&owner)) };
    assert_eq!(memory.bytes().to_vec(), b"fixed");
    assert!(memory.bytes_mut().is_none());
    assert_eq!(memory.owner::<Arc<()>>().map(Arc::strong_count), Some(2));
    drop(memory);
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn a_race_yields_only_bytes_that_were_written() {
    const ROUNDS: usize = 20_000;
    for len in [1, 8, 13, 1000] {
        let memory = Memory::from(vec![0x0f; len]);
        thread::scope(|scope| {
            scope.spawn(|| {
                let fills = [vec![0x0f; len], vec![0xf0; len]];
                for round in 0..ROUNDS {
                    KERNELS[round / 2 % 2](memory.bytes_mut().unwrap(), fills[round % 2][..].into());
                }
            });
            for _ in 0..ROUNDS {
                assert!(memory.bytes().to_vec().iter().all(|byte| matches!(byte, 0x0f | 0xf0)));
            }
        });
    }
}

#[test]
fn the_setting_overrides_the_streaming_threshold() {
    let threshold = |text| {
        stream_threshold(&Settings::from_vars(&[&STREAM_FROM], [("UCT_STREAM_FROM", text)]).unwrap().0)
    };
    assert_eq!([threshold("0"), threshold("64k"), threshold("inf")], [0, 65536, usize::MAX]);
    assert!(Size(threshold("auto")) > Size(1 << 20), "what fits in a cache must stay there");
}
