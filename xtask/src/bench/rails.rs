//! Measures what a second link adds, between two network namespaces.

use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Error, Result, ensure};
use clap::value_parser;
use rustix::process::{Pid, Signal, kill_process};

use super::duel::{ns_per_op, quartiles};
use super::{perftest, units};
use crate::netns::{Host, IPS, LINKS};
use crate::shell::output;

const SIZE: u64 = 16 << 20;
const WARM_UP: u32 = 2;

/// The links between two hosts. The client calls on the first.
struct Layout {
    name: &'static str,
    /// In Mbit/s, if a link is shaped.
    speeds: &'static [Option<u32>],
    /// Enough for about a second.
    messages: u32,
    /// The index of the layout to compare with, and the ratio to reach.
    baseline: Option<(usize, Option<f64>)>,
}

const FAST: Option<u32> = Some(1000);
const SLOW: Option<u32> = Some(100);

const LAYOUTS: [Layout; 6] = [
    Layout { name: "1 Gbit/s", speeds: &[FAST], messages: 8, baseline: None },
    Layout {
        name: "1 Gbit/s + 1 Gbit/s",
        speeds: &[FAST, FAST],
        messages: 16,
        baseline: Some((0, Some(1.8))),
    },
    Layout {
        name: "1 Gbit/s + 100 Mbit/s",
        speeds: &[FAST, SLOW],
        messages: 8,
        baseline: Some((0, Some(1.0))),
    },
    Layout {
        name: "100 Mbit/s + 1 Gbit/s",
        speeds: &[SLOW, FAST],
        messages: 8,
        baseline: Some((0, Some(1.0))),
    },
    Layout { name: "unshaped", speeds: &[None], messages: 48, baseline: None },
    Layout { name: "unshaped + unshaped", speeds: &[None, None], messages: 48, baseline: Some((4, None)) },
];

/// Run uct-perftest's tag_bw of 16 MiB over one link and over two, and print what the second adds
///
/// It fails if a ratio misses its target. It needs root, iproute2, nftables, and two CPUs that nothing else uses.
#[derive(clap::Args)]
pub(crate) struct Rails {
    /// The uct-perftest to run [default: a release build of this checkout]
    #[arg(long, value_name = "BIN")]
    ours: Option<PathBuf>,
    /// Runs over each layout of links
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

impl Rails {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let hosts = LAYOUTS.iter().map(Layout::build).collect::<Result<Vec<_>>>()?;
        let program = perftest::program(self.ours)?;
        let mut speeds = LAYOUTS.map(|_| Vec::new());
        for _ in 0..self.rounds {
            for ((layout, hosts), speeds) in LAYOUTS.iter().zip(&hosts).zip(&mut speeds) {
                let speed = layout.measure(hosts, &program);
                speeds.push(speed.with_context(|| format!("cannot measure over {}", layout.name))?);
            }
        }
        Ok(if report(&speeds) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Layout {
    fn build(&self) -> Result<[Host; 2]> {
        let hosts = if self.speeds.len() == 1 { Host::pair() } else { Host::pair_with_two_links() };
        let hosts = hosts.map_err(Error::msg)?;
        for (link, speed) in LINKS.iter().zip(self.speeds) {
            if let Some(megabits) = *speed {
                hosts.iter().for_each(|host| host.shape(link, megabits));
            }
        }
        Ok(hosts)
    }

    /// In bytes per nanosecond.
    fn measure(&self, hosts: &[Host; 2], program: &Path) -> Result<f64> {
        let [mut server, mut client] = hosts.each_ref().map(|host| {
            let mut command = perftest::limited(program);
            host.adopt(&mut command);
            command
        });
        let mut server = server.args(["--bind", IPS[0]]).stdout(Stdio::null()).spawn()?;
        let words = format!("{} --json -t tag_bw -s {SIZE} -n {} -w {WARM_UP}", IPS[0], self.messages);
        let result = output(client.args(words.split(' ')));
        if result.is_err() {
            // Unlike a kill, this is passed on by `timeout`.
            kill_process(Pid::from_child(&server), Signal::TERM)?;
        }
        let (status, result) = (server.wait()?, result?);
        ensure!(status.success(), "the server failed ({status})");
        Ok(SIZE as f64 / ns_per_op(result.lines().last().unwrap_or_default())?)
    }
}

/// Prints the medians of each layout's rounds, and returns whether all targets are met.
fn report(speeds: &[Vec<f64>]) -> bool {
    let mut are_met = true;
    for (layout, own) in LAYOUTS.iter().zip(speeds) {
        print!("{}: {}", layout.name, units::bandwidth(quartiles(own.clone())[1]));
        if let Some((base, target)) = layout.baseline {
            let [low, ratio, high] =
                quartiles(own.iter().zip(&speeds[base]).map(|(own, base)| own / base).collect());
            print!(", {ratio:.2}x of {} (quartiles {low:.2} to {high:.2})", LAYOUTS[base].name);
            if let Some(target) = target {
                print!(", which {} the target of {target}", if ratio >= target { "meets" } else { "MISSES" });
                are_met &= ratio >= target;
            }
        }
        println!();
    }
    are_met
}
