//! Current and peak bytes by name.

use ucs::accounting::{Charge, report};
use ucs::alloc::Request;
use ucs::pool::Pool;

fn usage(name: &str) -> (usize, usize) {
    let rows: Vec<_> = report().into_iter().filter(|usage| usage.name == name).collect();
    assert_eq!(rows.len(), 1, "{rows:?}");
    (rows[0].current, rows[0].peak)
}

#[test]
fn the_peak_outlasts_the_charges() {
    let (first, second, _other) = (Charge::new("b", 10), Charge::new("b", 5), Charge::new("a", 1));
    drop(first);
    assert_eq!(usage("b"), (5, 15));
    drop(second);
    assert_eq!((usage("a"), usage("b")), ((1, 1), (0, 15)));
    assert!(report().is_sorted_by_key(|usage| usage.name));
}

#[test]
fn threads_share_one_account() {
    let charge = || (0..1000).map(|_| Charge::new("threads", 3)).collect::<Vec<_>>();
    let charges = [(); 4].map(|()| std::thread::spawn(charge)).map(|thread| thread.join().unwrap());
    drop(charges);
    assert_eq!(usage("threads"), (0, 12_000));
}

#[test]
fn allocations_are_charged_their_real_length() {
    let memory = Request::new("allocation", 1).allocate().unwrap();
    let len = memory.len();
    assert_eq!(usage("allocation"), (len, len));
    drop(memory);
    assert_eq!(usage("allocation"), (0, len));
}

#[test]
fn a_pool_is_charged_until_its_last_element_goes() {
    let element = Pool::builder("pool", 100).build().unwrap().get().unwrap();
    assert!(usage("pool").0 >= 100);
    drop(element);
    assert_eq!(usage("pool").0, 0);
}
