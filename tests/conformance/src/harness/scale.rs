//! Fits the suite to a slow machine.

use std::sync::LazyLock;
use std::time::Duration;

const VARIABLE: &str = "CONFORMANCE_SLOWDOWN";

static SLOWDOWN: LazyLock<f64> = LazyLock::new(|| {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    parse(&text.to_string_lossy())
        .unwrap_or_else(|| panic!("{VARIABLE} is {text:?}, but must be a number from 1 to 1000"))
});

fn parse(text: &str) -> Option<f64> {
    match text.trim() {
        "" => Some(1.0),
        text => text.parse().ok().filter(|factor| (1.0..=1000.0).contains(factor)),
    }
}

/// `deadline`, multiplied by `CONFORMANCE_SLOWDOWN`.
pub fn scaled(deadline: Duration) -> Duration {
    deadline.mul_f64(*SLOWDOWN)
}

/// `count`, divided by `CONFORMANCE_SLOWDOWN` but not to less than 10.
pub fn repeats(count: u64) -> u64 {
    ((count as f64 / *SLOWDOWN) as u64).max(count.min(10))
}

#[test]
fn only_factors_in_range_are_taken() {
    assert_eq!(["", " 20 ", "2.5"].map(parse), [Some(1.0), Some(20.0), Some(2.5)]);
    assert_eq!(["0", "-3", "nan", "inf", "slow"].map(parse), [None; 5]);
}
