//! The table of an overview or a sweep, with a unit on each figure.

use uct::ucs::settings::Size;
use uct_tools::printable;

use super::Row;

/// The heading and the line of `row`.
pub(super) fn table(row: &Row<'_>) -> (String, String) {
    let columns = |[test, transport, size, time, rate, bandwidth]: [&str; 6]| {
        format!("{test:<10} {transport:<9} {size:>6} {time:>15} {rate:>14} {bandwidth:>12}")
    };
    let mut heading = columns(["test", "transport", "size", "latency or gap", "message rate", "bandwidth"]);
    let mut line = columns([
        &printable(&row.case.title()),
        row.transport().unwrap_or("-"),
        &Size(row.case.size).to_string(),
        &time(row.measured.ns_per_op),
        &scaled(row.ops_per_second(), 1e3, &["/s", "k/s", "M/s", "G/s"]),
        &row.bytes_per_second().map_or("-".to_owned(), bandwidth),
    ]);
    if let Some((rank, ns)) = row.percentile() {
        heading += &format!(" {:>12}", format!("p{rank}"));
        line += &format!(" {:>12}", time(ns));
    }
    (heading + "\n", line)
}

pub(super) fn time(ns: f64) -> String {
    scaled(ns, 1e3, &["ns", "us", "ms", "s"])
}

pub(super) fn bandwidth(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, 1024.0, &["B/s", "KiB/s", "MiB/s", "GiB/s", "TiB/s"])
}

/// `value` to three digits, in the largest of `units` that it fills; each is `step` times the one before.
pub(super) fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| value >= step.powi(power as i32)).count();
    let value = value / step.powi(power as i32);
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {}", units[power])
}
