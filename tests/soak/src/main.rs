//! The soak: members check every byte that they exchange, while a supervisor kills, stops and restarts them, or cuts
//! their links.

mod control;
mod heap;
mod member;
#[path = "../../support/netns.rs"]
mod netns;
mod supervisor;
mod usage;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

/// The only argument of a member. It hears the rest from its supervisor.
const AS_MEMBER: &str = "--as-member";

/// Has processes exchange checked traffic while random ones are killed, stopped and restarted, or their links are cut.
#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// Decides the traffic and the faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// The least number of kills, shared among the transports
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..))]
    kills: u64,
    /// Kill nobody, but cut a link this many times between hosts that share two; needs root, iproute2 and nftables
    #[arg(long, conflicts_with = "kills", value_parser = clap::value_parser!(u64).range(1..))]
    cuts: Option<u64>,
    /// The pairs of hosts that share the cuts, side by side
    #[arg(long, default_value_t = 16, requires = "cuts", value_parser = clap::value_parser!(u64).range(1..=128))]
    pairs: u64,
    /// Transports, such as posix,tcp [default: all that work here, and auto; with --cuts, tcp and auto]
    #[arg(long, value_delimiter = ',')]
    transport: Vec<String>,
    /// The seconds without a report that count as a hang
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..))]
    patience: u16,
    /// Have one process do wrong, to see the soak notice
    #[arg(long)]
    inject: Option<Defect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
enum Defect {
    WrongByte,
    Hang,
    Hangup,
    FdLeak,
    MappingLeak,
    HeapLeak,
}

fn main() -> Result<()> {
    if std::env::args_os().nth(1).is_some_and(|word| word == AS_MEMBER) {
        return member::run();
    }
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}");
    if let Some(cuts) = options.cuts {
        let again = || format!("the soak failed with --seed {seed} --cuts {cuts} --pairs {}", options.pairs);
        println!("{}", supervisor::cuts::soak(seed, cuts, &options).with_context(again)?);
        return Ok(());
    }
    let transports =
        if options.transport.is_empty() { usable_transports()? } else { options.transport.clone() };
    let kills = options.kills.div_ceil(transports.len() as u64);
    for transport in &transports {
        let outcome = supervisor::kills::soak(transport, seed, kills, &options);
        let again = || format!("the soak failed with --seed {seed} --transport {transport} --kills {kills}");
        println!("{transport}: {}", outcome.with_context(again)?);
    }
    Ok(())
}

fn usable_transports() -> Result<Vec<String>> {
    let mut usable = Vec::new();
    for name in uct::transports().iter().filter(|name| !["self", "auto"].contains(name)).chain(&["auto"]) {
        match member::open(name, member::LOOPBACK) {
            Ok(_) => usable.push(name.to_string()),
            Err(why) => println!("SKIPPED {name}: {why}"),
        }
    }
    ensure!(!usable.is_empty(), "no transport works here");
    Ok(usable)
}
