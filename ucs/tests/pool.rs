//! Pools: layout, limits, hooks, and elements that wander.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::{io, thread};

use proptest::prelude::*;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};
use ucs::accounting::report;
use ucs::alloc::{Backing, Method, Request, Source};
use ucs::pool::{Builder, Element, Pool, PoolError};
use ucs::settings::{Count, Setting, Settings};

const ROUNDS: usize = if cfg!(miri) { 10 } else { 1000 };

fn builder(size: usize) -> Builder {
    Pool::builder("test", size).methods(&[Method::Heap])
}

fn take<C>(pool: &mut Pool<C>, count: usize) -> Vec<Element<C>> {
    (0..count).map(|_| pool.get().unwrap()).collect()
}

#[test]
fn an_element_is_one_word_and_crosses_threads() {
    fn shared<T: Send + Sync>() -> usize {
        size_of::<T>()
    }
    assert_eq!(shared::<Option<Element<String>>>(), size_of::<usize>());
    let mut pool = builder(8).build().unwrap();
    assert_eq!(thread::spawn(move || pool.get().unwrap()).join().unwrap()[..], [0; 8]);
}

#[test]
fn impossible_pools_are_refused() {
    for builder in [
        builder(0),
        builder(usize::MAX),
        builder(usize::MAX / 4).chunk_elements(8),
        builder(8).align(0),
        builder(8).align(48),
        builder(8).align(1 << (usize::BITS - 1)),
        builder(8).align_offset(9),
        builder(8).max_elements(0),
        builder(8).chunk_elements(0),
        builder(8).chunk_elements(usize::MAX),
        builder(8).methods(&[]),
    ] {
        assert!(matches!(builder.build(), Err(PoolError::Invalid { .. })));
    }
}

#[test]
fn the_limit_names_its_setting() {
    static MAX: Setting<Count> = Setting::new("KEPT_MAX", "3", "The most kept payloads.");
    let mut pool = builder(8).max_from(&MAX, &Settings::default()).build().unwrap();
    let _held = take(&mut pool, 3);
    let message = pool.get().unwrap_err().to_string();
    assert_eq!(message, "pool test is at its limit of 3 elements, all in use; raise UCT_KEPT_MAX");
}

#[test]
fn the_initialiser_runs_once_for_each_element() {
    let mut pool = builder(8).max_elements(2).init(|bytes| bytes[7] += 5).build().unwrap();
    for expected in [5, 6] {
        for mut element in take(&mut pool, 2) {
            assert_eq!(element[7], expected);
            element[7] += 1;
            pool.put(element);
        }
    }
}

#[test]
fn each_element_sees_the_value_of_its_own_chunk() {
    let hooked = builder(30_000).chunk_elements(3).on_chunk(|memory| {
        let start = memory.as_ptr().addr();
        Ok(start..start + memory.len())
    });
    let held = take(&mut hooked.build().unwrap(), 9);
    assert!(held.iter().all(|element| element.chunk().contains(&element[29_999..].as_ptr().addr())));
    assert!(std::ptr::eq(held[0].chunk(), held[2].chunk()));
    assert_ne!(held[0].chunk(), held[8].chunk());
}

#[test]
fn a_hook_that_fails_or_panics_leaves_the_pool_usable() {
    let mut calls = 0;
    let hooked = builder(8).on_chunk(move |_| {
        calls += 1;
        match calls {
            1 => Err(io::Error::other("cannot pin")),
            2 => panic!("the hook panics"),
            _ => Ok(calls),
        }
    });
    let mut pool = hooked.build().unwrap();
    assert!(pool.get().unwrap_err().to_string().contains("cannot pin"));
    assert!(catch_unwind(AssertUnwindSafe(|| pool.get())).is_err());
    assert_eq!(pool.capacity(), 0);
    assert_eq!(*pool.get().unwrap().chunk(), 3);
}

#[test]
fn the_chunk_value_is_dropped_before_the_memory() {
    struct Registration(mpsc::Sender<usize>);
    impl Drop for Registration {
        fn drop(&mut self) {
            self.0.send(report().iter().find(|usage| usage.name == "order").unwrap().current).unwrap();
        }
    }
    let (sender, charged) = mpsc::channel();
    let plain = Pool::builder("order", 8).methods(&[Method::Heap]);
    let element = plain.on_chunk(move |_| Ok(Registration(sender.clone()))).build().unwrap().get().unwrap();
    assert!(charged.try_recv().is_err());
    drop(element);
    assert!(charged.try_recv().unwrap() > 0);
}

#[test]
fn chunks_come_from_a_domain() {
    struct Domain;
    impl Source for Domain {
        fn name(&self) -> &str {
            "mock"
        }
        fn can_allocate(&self) -> bool {
            true
        }
        fn allocate(&self, len: usize) -> io::Result<Box<dyn Backing>> {
            Ok(Box::new(Request::new("mock", len).methods(&[Method::Heap]).allocate().unwrap()))
        }
    }
    let from_domain = || builder(8).methods(&[Method::Md]).on_chunk(|memory| Ok(memory.method()));
    assert!(matches!(from_domain().build().unwrap().get(), Err(PoolError::Alloc(_))));
    assert_eq!(*from_domain().domain(Arc::new(Domain)).build().unwrap().get().unwrap().chunk(), Method::Md);
}

/// Collects the fields of warnings.
struct Warnings(Arc<Mutex<String>>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }
    fn event(&self, event: &Event<'_>) {
        let mut log = self.0.lock().unwrap();
        event
            .record(&mut |field: &Field, value: &dyn std::fmt::Debug| *log += &format!("{field}={value:?} "));
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn elements_still_out_are_reported_at_drop() {
    let log = Arc::new(Mutex::new(String::new()));
    tracing::subscriber::set_global_default(Warnings(log.clone())).unwrap();
    let named = |name| Pool::builder(name, 8).methods(&[Method::Heap]).build().unwrap();
    let (mut tidy, mut leaky) = (named("tidy"), named("leaky"));
    drop(take(&mut tidy, 2));
    let _held = take(&mut leaky, 3);
    drop((tidy, leaky));
    let log = log.lock().unwrap().clone();
    assert!(log.contains("pool=\"leaky\" outstanding=3") && !log.contains("tidy"), "{log}");
}

#[test]
fn elements_dropped_on_other_threads_are_reused() {
    let mut pool = builder(8).max_elements(32).build().unwrap();
    thread::scope(|scope| {
        let senders = [(); 3].map(|()| {
            let (sender, receiver) = mpsc::sync_channel::<(Element, usize)>(8);
            scope.spawn(|| {
                receiver.into_iter().for_each(|(e, n)| assert_eq!(e[..], (n as u64).to_ne_bytes()))
            });
            sender
        });
        for n in 0..ROUNDS * 30 {
            let mut element = pool.get().expect("at most 27 are with the other threads");
            element.copy_from_slice(&(n as u64).to_ne_bytes());
            senders[n % 3].send((element, n)).unwrap();
        }
    });
    assert_eq!(pool.outstanding(), 0);
}

#[test]
fn a_pool_and_its_elements_can_be_dropped_at_once() {
    for _ in 0..ROUNDS {
        let (token, start) = (Arc::new(()), &Barrier::new(3));
        let alive = Arc::downgrade(&token);
        let mut pool = builder(8).max_elements(128).on_chunk(move |_| Ok(token.clone())).build().unwrap();
        thread::scope(|scope| {
            for held in [take(&mut pool, 64), take(&mut pool, 64)] {
                scope.spawn(move || {
                    start.wait();
                    held.into_iter().for_each(|mut element| element.fill(1));
                });
            }
            start.wait();
            drop(pool);
        });
        assert_eq!(alive.strong_count(), 0);
    }
}

proptest! {
    /// Two pools, against a model in which each holds a count and every element keeps its own mark.
    #[test]
    #[cfg_attr(miri, ignore = "too slow")]
    fn pools_follow_the_model(
        size in 1..5000usize,
        align in (0..18u32).prop_map(|bits| 1usize << bits),
        offset: prop::sample::Index,
        (chunk, max) in (1..6usize, 1..24usize),
        steps in prop::collection::vec((0..5u8, 0..2usize, any::<prop::sample::Index>()), 0..120),
    ) {
        let offset = offset.index(size + 1);
        let plan = || builder(size).align(align).align_offset(offset).chunk_elements(chunk).max_elements(max);
        let mut pools = [plan().build().unwrap(), plan().build().unwrap()];
        let mut held: Vec<(Element, usize, u8)> = Vec::new();
        let mut out = [0; 2];
        for (mark, (action, side, pick)) in (1..).zip(steps) {
            if action > 1 && out[side] == max {
                prop_assert!(matches!(pools[side].get(), Err(PoolError::Exhausted { .. })), "not exhausted");
            } else if action > 1 {
                let mut element = pools[side].get().unwrap();
                prop_assert_eq!((element.len(), (element.as_ptr().addr() + offset) % align), (size, 0));
                element.fill(mark);
                held.push((element, side, mark));
                out[side] += 1;
            } else if !held.is_empty() {
                let (element, owner, mark) = held.swap_remove(pick.index(held.len()));
                prop_assert!(element.iter().all(|&byte| byte == mark));
                if action == 0 { pools[side].put(element) } else { drop(element) }
                out[owner] -= 1;
            }
            prop_assert_eq!(pools.each_ref().map(Pool::outstanding), out);
            prop_assert!(pools[side].capacity() <= max);
        }
        drop(pools);
        prop_assert!(held.iter().all(|(element, _, mark)| element.iter().all(|byte| byte == mark)));
    }
}
