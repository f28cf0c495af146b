//! Outcomes as Markdown.

use std::fs;

use super::case::Case;
use super::duel::{Effort, Outcome};
use super::units;

/// Where and how something was measured.
pub(super) fn conditions(software: &str, Effort { rounds, run }: Effort) -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name| cpus.lines().find_map(|line| line.strip_prefix(name)?.trim_start().strip_prefix(": "));
    let mut cpu = field("model name").unwrap_or(std::env::consts::ARCH).to_owned();
    // A hypervisor may hide the rest of the name.
    if let (Some(family), Some(model)) = (field("cpu family"), field("model")) {
        cpu += &format!(" (family {family}, model {model})");
    }
    format!(
        "CPU: {cpu}. {software}. Each case ran {rounds} times on each side, for about {} ms.\n",
        run.as_millis()
    )
}

pub(super) fn table(outcomes: &[Outcome]) -> String {
    let mut table = "| Test | Transport | Size | `uct` | UCX | Ratio | Quartiles |\n".to_owned();
    table += "|---|---|---|---|---|---|---|\n";
    for Outcome { case, ours_ns, rival_ns, ratio, quartiles: [low, high], .. } in outcomes {
        let (test, transport, size) = (test(case), code(&case.transport), case.amount());
        let (ours, ucx) = (units::time(*ours_ns), units::time(*rival_ns));
        table += &format!(
            "| {test} | {transport} | {size} | {ours} | {ucx} | {ratio:.2} | {low:.2} to {high:.2} |\n"
        );
    }
    table
}

/// The same, for outcomes that each have a rival of their own.
pub(super) fn table_of_rivals(outcomes: &[Outcome]) -> String {
    let mut table = "| Test | Size | `uct` | The best other | Its time | Ratio | Quartiles |\n".to_owned();
    table += "|---|---|---|---|---|---|---|\n";
    for Outcome { case, ours_ns, rival_ns, ratio, quartiles: [low, high], rival } in outcomes {
        let (test, size) = (test(case), case.amount());
        let (ours, theirs) = (units::time(*ours_ns), units::time(*rival_ns));
        table += &format!(
            "| {test} | {size} | {ours} | {rival} | {theirs} | {ratio:.2} | {low:.2} to {high:.2} |\n"
        );
    }
    table
}

/// The cases whose ratio shows as less than 1, with a line for each test and transport.
pub(super) fn losses(outcomes: &[Outcome]) -> String {
    let is_below_one = |ratio| ratio < 0.995;
    let name = |Outcome { case, .. }: &Outcome| match code(&case.transport) {
        transport if transport.is_empty() => test(case),
        transport => format!("{} on {transport}", test(case)),
    };
    let figure = |loss: &&Outcome| {
        let doubt = if is_below_one(loss.quartiles[1]) { "" } else { " (within the noise)" };
        format!("{:.2} at {}{doubt}", loss.ratio, loss.case.amount())
    };
    let lost: Vec<_> = outcomes.iter().filter(|outcome| is_below_one(outcome.ratio)).collect();
    if lost.is_empty() {
        return "UCX is faster in none of these cases.\n".to_owned();
    }
    let line = |curve: &[&Outcome]| {
        format!("- {}: {}\n", name(curve[0]), curve.iter().map(figure).collect::<Vec<_>>().join(", "))
    };
    lost.chunk_by(|a, b| name(a) == name(b)).map(line).collect()
}

/// With the flags, as they give our side other work than UCX's.
fn test(case: &Case) -> String {
    code([case.test.clone(), case.flags.join(" ")].join(" ").trim_end())
}

fn code(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("`{text}`") }
}

#[test]
fn losses_are_listed_by_curve_and_doubtful_ones_say_so() {
    let outcome = |(case, ratio, high): (&str, _, _)| Outcome {
        case: case.parse().unwrap(),
        ours_ns: 1.0,
        rival_ns: ratio,
        ratio,
        quartiles: [0.1, high],
        rival: String::new(),
    };
    let outcomes = [
        ("am_bw:tcp:8", 0.5, 0.6),
        ("am_bw:tcp:64", 2.0, 3.0),
        ("am_bw:tcp:2048", 0.97, 1.1),
        ("mpool::1", 0.8, 0.9),
    ]
    .map(outcome);
    assert_eq!(
        losses(&outcomes),
        "- `am_bw` on `tcp`: 0.50 at 8 B, 0.97 at 2 KiB (within the noise)\n- `mpool`: 0.80 at 1 object\n"
    );
    assert_eq!(losses(&outcomes[1..2]), "UCX is faster in none of these cases.\n");
}
