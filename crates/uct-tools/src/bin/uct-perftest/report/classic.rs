//! The columns of `ucx_perftest`, which scripts pick by position.
//!
//! No clock is read during a pass, so each "average" (there, of the last second) equals its "overall".

use uct_tools::printable;

use super::Row;
use crate::command::Options;

const RULE: &str = "+--------------+--------------+----------+----------+----------+-----------+-----------+-------------+-------------+\n";
const WIDTHS: [usize; 8] = [14, 10, 10, 10, 11, 11, 13, 13];

fn cells(row: &Row<'_>) -> [String; 8] {
    let micros = |ns: f64| format!("{:.4}", ns / 1e3);
    let latency = micros(row.measured.ns_per_op);
    let bandwidth = format!("{:.2}", row.bytes_per_second().unwrap_or(0.0) / f64::from(1 << 20));
    let rate = format!("{:.0}", row.ops_per_second());
    let percentile = row.percentile().map_or_else(String::new, |(_, ns)| micros(ns));
    let iterations = row.measured.iterations.to_string();
    [iterations, percentile, latency.clone(), latency, bandwidth.clone(), bandwidth, rate.clone(), rate]
}

/// The rank with at least one decimal.
fn rank(row: &Row<'_>) -> String {
    format!("{:?}", row.percentile().map_or(50.0, |(rank, _)| rank))
}

/// The heading and the line of `row`.
pub(super) fn table(row: &Row<'_>, options: &Options) -> (String, String) {
    let output = &options.output;
    let time = if row.case.spec.test.is_stream() { "overhead (usec)" } else { "latency (usec)" };
    let heading = format!(
        "{RULE}|{:29}|{time:^32}|{:^23}|{:^27}|\n\
         |{:^14}| # iterations |{:^10}|  average |  overall |  average  |  overall  |   average   |   overall   |\n{RULE}",
        "",
        "bandwidth (MB/s)",
        "message rate (msg/s)",
        if output.final_only { "Test" } else { "Stage" },
        format!("{}%ile", rank(row)),
    );
    let name = printable(&row.case.names.join("/"));
    let mut line = match (output.final_only, name.is_empty()) {
        (true, _) => format!("{name:<15}"),
        (false, true) => format!("{:<15}", "Final:"),
        (false, false) => format!("+{name:-<width$}+\n{:<15}", "Final:", width = RULE.len() - 3),
    };
    for (cell, width) in cells(row).into_iter().zip(WIDTHS) {
        line += &format!(" {:>width$}", if output.thousands { grouped(cell) } else { cell });
    }
    (heading, line)
}

/// The heading and the line of `row`.
pub(super) fn csv(row: &Row<'_>, options: &Options) -> (String, String) {
    let files = options.batch_files.iter().map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let mut heading: Vec<_> = files.map(|name| field(&name)).collect();
    let mut line: Vec<_> = row.case.names.iter().map(|name| field(name)).collect();
    if options.is_overview() || row.case.is_sweep {
        heading.push("test,size".to_owned());
        line.push(format!("{},{}", row.case.test, row.case.size));
    }
    let rank = rank(row);
    heading.push(format!(
        "iterations,{rank}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
    ));
    line.extend(cells(row));
    (heading.join(","), line.join(","))
}

/// `text` as one CSV field that no spreadsheet takes for a formula.
pub(super) fn field(text: &str) -> String {
    let text = printable(text);
    let text = if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text };
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}

fn grouped(mut number: String) -> String {
    let digits = number.find('.').unwrap_or(number.len());
    (1..digits).rev().skip(2).step_by(3).for_each(|place| number.insert(place, ','));
    number
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_grouped_before_the_point() {
        let grouped = ["1", "999", "1000", "1234567.8901"].map(|number| super::grouped(number.into()));
        assert_eq!(grouped, ["1", "999", "1,000", "1,234,567.8901"]);
    }
}
