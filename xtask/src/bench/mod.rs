//! Measures `uct-perftest` beside UCX, and writes the figures of `docs/performance.md`.

mod case;
mod duel;
mod mpi;
mod page;
mod perftest;
mod plot;
mod rails;
mod report;
mod units;
mod yardstick;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;

use self::case::{Case, SWEEPS};
use self::duel::{Effort, Outcome, duel};
pub(crate) use self::rails::Rails;
use self::yardstick::Yardstick;
use crate::shell::workspace;

const FULL: Effort = Effort { rounds: 21, run: Duration::from_millis(80) };
const SWEEP: Effort = Effort { rounds: 9, run: Duration::from_millis(50) };

/// Run uct-perftest and UCX in turn on the same work, and print how many times faster uct-perftest is
///
/// Without a CASE, it measures the table and the plots of docs/performance.md, and rewrites them. It needs cc, and
/// two CPUs that nothing else uses. benches/README.md defines the work.
#[derive(clap::Args)]
pub(crate) struct Bench {
    /// TEST:TRANSPORT:SIZE, such as am_lat:posix:8 or mpool::64; a fourth part is a flag for uct-perftest, of which UCX shares --fresh
    #[arg(value_name = "CASE")]
    cases: Vec<Case>,
    /// Measure and rewrite only this part of the page
    #[arg(long, value_name = "PART", conflicts_with = "cases")]
    only: Option<Part>,
    /// The page to rewrite; its plots go beside it [default: docs/performance.md]
    #[arg(long, value_name = "FILE", conflicts_with = "cases")]
    page: Option<PathBuf>,
    /// The uct-perftest to run [default: a release build of this checkout]
    #[arg(long, value_name = "BIN")]
    ours: Option<PathBuf>,
    /// Where UCX is installed [default: ~/.cache/ucx-1.22.0, which micromamba fills from conda-forge]
    #[arg(long, value_name = "PREFIX")]
    ucx: Option<PathBuf>,
    /// Runs of each side [default: 21, or 9 in a sweep]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The length of one run [default: 80, or 50 in a sweep]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=10_000))]
    run_ms: Option<u64>,
    /// Fail if the ratio of a CASE is below this
    #[arg(long, value_name = "RATIO", requires = "cases")]
    at_least: Option<f64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// The table
    Headline,
    /// The plots
    Sweeps,
    /// The table and the plot of the libfabric provider under Open MPI
    Mpi,
}

impl Part {
    /// The regions of the page that hold its figures, and its cases that UCX wins.
    fn regions(self) -> &'static [&'static str] {
        match self {
            Self::Headline => &["headline", "headline-losses"],
            Self::Sweeps => &["sweeps", "sweep-losses"],
            Self::Mpi => &["mpi"],
        }
    }
}

/// The two programs.
struct Sides {
    ours: PathBuf,
    yardstick: Yardstick,
}

impl Bench {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if self.cases.is_empty() {
            return self.rewrite_page().map(|()| ExitCode::SUCCESS);
        }
        let outcomes = self.sides()?.measure(&self.cases, self.effort(FULL))?;
        let is_met = outcomes.iter().all(|outcome| outcome.ratio >= self.at_least.unwrap_or(0.0));
        Ok(if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn rewrite_page(&self) -> Result<()> {
        let page = self.page.clone().unwrap_or_else(|| workspace().join("docs/performance.md"));
        let parts = self.only.map_or(vec![Part::Headline, Part::Sweeps, Part::Mpi], |part| vec![part]);
        parts.iter().try_for_each(|part| page::check(&page, part.regions()))?;
        for part in parts {
            let contents = match part {
                Part::Headline => self.beside_ucx(&Case::headline(), FULL, |it| Ok(report::table(it)))?,
                Part::Sweeps => self.beside_ucx(&Case::sweeps(), SWEEP, |it| save_plots(it, &page))?,
                Part::Mpi => vec![self.under_mpi(&page)?],
            };
            part.regions()
                .iter()
                .zip(contents)
                .try_for_each(|(name, text)| page::rewrite(&page, name, &text))?;
        }
        Ok(())
    }

    /// The figures of `cases` as `show` gives them, and the cases that UCX wins.
    fn beside_ucx(
        &self,
        cases: &[Case],
        effort: Effort,
        show: impl Fn(&[Outcome]) -> Result<String>,
    ) -> Result<Vec<String>> {
        let effort = self.effort(effort);
        let outcomes = self.sides()?.measure(cases, effort)?;
        let conditions = report::conditions(&outcomes[0].rival, effort);
        Ok(vec![format!("{conditions}\n{}", show(&outcomes)?), report::losses(&outcomes)])
    }

    fn under_mpi(&self, page: &Path) -> Result<String> {
        let effort = self.effort(SWEEP);
        let outcomes = mpi::duel(&Case::of_mpi(), effort)?;
        let plot = save_plot(outcomes.chunk_by(is_same_curve), "mpi", "the best other", page)?;
        let conditions = report::conditions(&mpi::PACKAGES.join(", ").replace('=', " "), effort);
        Ok(format!("{conditions}\n{}\n{plot}", report::table_of_rivals(&outcomes)))
    }

    fn sides(&self) -> Result<Sides> {
        let yardstick = Yardstick::build(self.ucx.as_deref())?;
        Ok(Sides { ours: perftest::program(self.ours.clone())?, yardstick })
    }

    fn effort(&self, usual: Effort) -> Effort {
        Effort {
            rounds: self.rounds.unwrap_or(usual.rounds),
            run: self.run_ms.map_or(usual.run, Duration::from_millis),
        }
    }
}

impl Sides {
    fn measure(&self, cases: &[Case], effort: Effort) -> Result<Vec<Outcome>> {
        let measure = |case| {
            let outcome = duel(case, &self.ours, &self.yardstick, effort);
            outcome.inspect(|outcome| println!("{outcome}")).with_context(|| format!("cannot measure {case}"))
        };
        cases.iter().map(measure).collect()
    }
}

/// Writes a picture for each transport beside `page`, and returns the Markdown that shows them.
fn save_plots(outcomes: &[Outcome], page: &Path) -> Result<String> {
    let save = |&(transport, _): &(&str, _)| {
        let curves = outcomes.chunk_by(is_same_curve).filter(|curve| curve[0].case.transport == transport);
        save_plot(curves, transport, "UCX", page)
    };
    SWEEPS.iter().map(save).collect()
}

fn save_plot<'a>(
    curves: impl Iterator<Item = &'a [Outcome]>,
    subject: &str,
    rival: &str,
    page: &Path,
) -> Result<String> {
    let name = format!("performance-{subject}.svg");
    fs::write(page.with_file_name(&name), plot::draw(&curves.collect::<Vec<_>>(), rival)?)
        .with_context(|| format!("cannot write {name}"))?;
    Ok(format!("![uct and {rival} on {subject}, against size]({name})\n\n"))
}

fn is_same_curve(left: &Outcome, right: &Outcome) -> bool {
    left.case.size < right.case.size
}
