//! Figures with their units.

pub(super) fn time(ns: f64) -> String {
    scaled(ns, 1e3, &["ns", "µs", "ms", "s"])
}

pub(super) fn bandwidth(bytes_per_ns: f64) -> String {
    scaled(bytes_per_ns * 1e9, 1e3, &["B/s", "kB/s", "MB/s", "GB/s", "TB/s"])
}

pub(super) fn bytes(count: u64) -> String {
    scaled(count as f64, 1024.0, &["B", "KiB", "MiB", "GiB"])
}

/// `value` to at most three digits, in the largest of `units` that it fills; each is `step` times the one before.
fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| (value / step.powi(power as i32)) >= 0.9995).count();
    let value = value / step.powi(power as i32);
    let precision = 10_f64.powi(i32::from(value < 100.0) + i32::from(value < 10.0));
    format!("{} {}", (value * precision).round() / precision, units[power])
}

#[test]
fn figures_have_three_digits() {
    assert_eq!([2.456, 161.4, 999.9, 22_240.0].map(time), ["2.46 ns", "161 ns", "1 µs", "22.2 µs"]);
    assert_eq!([8, 8 << 10, 64 << 20].map(bytes), ["8 B", "8 KiB", "64 MiB"]);
    assert_eq!(bandwidth(0.01), "10 MB/s");
}
