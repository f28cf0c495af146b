//! The result of a job of many ranks.

use serde_json::{Value, json};
use uct_tools::printable;

use super::classic::field;
use super::summary::{scaled, time};
use crate::command::Case;
use crate::crowd::Scale;

const CSV_COLUMNS: [&str; 12] = [
    "name",
    "test",
    "transport",
    "ranks",
    "size",
    "iterations",
    "open_ns",
    "open_max_ns",
    "connect_ns",
    "elapsed_ns",
    "memory_bytes",
    "fds",
];

pub(super) fn json(case: &Case<'_>, scale: &Scale) -> Value {
    let per_second = scale.messages as f64 / scale.exchange.as_secs_f64();
    let mut object = json!({
        "test": case.spec.test,
        "transport": scale.transport,
        "device": scale.device,
        "ranks": scale.ranks,
        "processes": scale.processes,
        "size": case.size,
        "iterations": scale.iterations,
        "messages": scale.messages,
        "open_ns": scale.open.as_nanos() as u64,
        "open_max_ns": scale.longest_open.as_nanos() as u64,
        "connect_ns": scale.connect.as_nanos() as u64,
        "elapsed_ns": scale.exchange.as_nanos() as u64,
        "ns_per_op": 1e9 / per_second,
        "ops_per_s": per_second,
        "bytes_per_s": case.size as f64 * per_second,
        "memory_bytes": scale.census.memory(),
        "pss_bytes": scale.census.pss,
        "fds": scale.census.fds,
        "verified": true,
    });
    if !case.names.is_empty() {
        object["name"] = case.title().into();
    }
    object
}

/// The heading and the line.
pub(super) fn csv(case: &Case<'_>, scale: &Scale) -> (String, String) {
    let object = json(case, scale);
    let columns = Vec::from_iter(CSV_COLUMNS.into_iter().filter(|&name| !object[name].is_null()));
    let cell = |&name: &&str| object[name].as_str().map_or_else(|| object[name].to_string(), field);
    (columns.join(",") + "\n", Vec::from_iter(columns.iter().map(cell)).join(","))
}

/// The heading and the line.
pub(super) fn table(case: &Case<'_>, scale: &Scale) -> (String, String) {
    let columns = |[test, transport, ranks, size, open, connect, exchange, memory, fds]: [&str; 9]| {
        format!(
            "{test:<10} {transport:<9} {ranks:>6} {size:>6} {open:>9} {connect:>9} {exchange:>9} {memory:>9} {fds:>6}"
        )
    };
    let heading =
        columns(["test", "transport", "ranks", "size", "open", "connect", "exchange", "memory", "fds"]);
    let [open, connect, exchange] =
        [scale.open, scale.connect, scale.exchange].map(|took| time(took.as_nanos() as f64));
    let line = columns([
        &printable(&case.title()),
        &scale.transport,
        &scale.ranks.to_string(),
        &uct::ucs::settings::Size(case.size).to_string(),
        &open,
        &connect,
        &exchange,
        &scaled(scale.census.memory() as f64, 1024.0, &["B", "KiB", "MiB", "GiB"]),
        &scale.census.fds.to_string(),
    ]);
    (heading + "\n", line)
}
