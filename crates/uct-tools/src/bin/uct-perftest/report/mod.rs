//! Results, as tables, CSV, JSON or a plot.

mod bar;
mod classic;
mod plot;
mod scale;
mod summary;

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde_json::json;

pub(crate) use bar::Bar;
use plot::Plot;

use crate::command::{Case, Options};
use crate::crowd::Scale;
use crate::work::Measurement;

/// One result.
struct Row<'a> {
    case: &'a Case<'a>,
    measured: &'a Measurement,
}

pub(crate) struct Report<'a> {
    options: &'a Options,
    /// The heading above the last row, which the next need not repeat.
    heading: String,
    plot: Option<Plot>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(options: &'a Options) -> Result<Self> {
        let plot = options.output.plot.as_deref().map(Plot::new).transpose()?;
        Ok(Self { options, heading: String::new(), plot })
    }

    pub(crate) fn add(&mut self, case: &Case<'_>, measured: &Measurement) -> Result<()> {
        let (options, row) = (self.options, Row { case, measured });
        self.plot.iter_mut().for_each(|plot| plot.add(&row));
        let (heading, line) = if options.output.json {
            (String::new(), row.json())
        } else if options.output.csv {
            classic::csv(&row, options)
        } else if self.is_summary(case) {
            summary::table(&row)
        } else {
            classic::table(&row, options)
        };
        let is_table = !options.output.json && !options.output.csv;
        self.print(heading, &if case.shows_carrier && is_table { line + &row.extra() } else { line })
    }

    /// Whether the row of `case` has a column for a percentile even without `-R`.
    pub(crate) fn shows_median(&self, case: &Case<'_>) -> bool {
        !self.options.output.json && (self.options.output.csv || !self.is_summary(case))
    }

    fn is_summary(&self, case: &Case<'_>) -> bool {
        self.options.is_overview() || case.is_sweep
    }

    pub(crate) fn add_scale(&mut self, case: &Case<'_>, measured: &Scale) -> Result<()> {
        let (heading, line) = if self.options.output.json {
            (String::new(), scale::json(case, measured).to_string())
        } else if self.options.output.csv {
            scale::csv(case, measured)
        } else {
            scale::table(case, measured)
        };
        self.print(heading, &line)
    }

    fn print(&mut self, heading: String, line: &str) -> Result<()> {
        let is_new = heading != self.heading;
        self.heading = heading;
        writeln!(io::stdout(), "{}{line}", if is_new { &self.heading } else { "" })
            .context("cannot write the results")
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.plot.map_or(Ok(()), Plot::save)
    }
}

impl Row<'_> {
    fn transport(&self) -> Option<&str> {
        self.measured.shape.carrier.as_ref().map(|it| it.transport)
    }

    /// What `-X` adds.
    fn extra(&self) -> String {
        let shape = &self.measured.shape;
        let carrier = shape.carrier.iter().map(|it| format!("  {}/{}", it.transport, it.device));
        carrier.chain(shape.layout.map(|layout| format!(" {layout}"))).collect()
    }

    /// Those of all threads together.
    fn ops_per_second(&self) -> f64 {
        1e9 * self.case.spec.threads as f64 / self.measured.ns_per_op
    }

    fn bytes_per_second(&self) -> Option<f64> {
        self.transport().map(|_| self.case.size as f64 * self.ops_per_second())
    }

    /// The rank that `-R` gave, or else that of the median if it was measured, and the nanoseconds there.
    fn percentile(&self) -> Option<(f64, f64)> {
        self.measured.percentiles.first().copied()
    }

    fn json(&self) -> String {
        let Measurement { shape, iterations, elapsed, ns_per_op, percentiles } = self.measured;
        let mut object = json!({
            "test": self.case.test.to_string(),
            "transport": self.transport().unwrap_or_default(),
            "device": shape.carrier.as_ref().map(|it| &it.device),
            "layout": shape.layout,
            "size": self.case.size,
            "iterations": iterations,
            "elapsed_ns": elapsed.as_nanos() as u64,
            "ns_per_op": ns_per_op,
            "ops_per_s": self.ops_per_second(),
            "bytes_per_s": self.bytes_per_second(),
            "verified": self.case.spec.verify,
        });
        if !self.case.names.is_empty() {
            object["name"] = self.case.title().into();
        }
        if self.case.spec.fresh {
            object["fresh"] = true.into();
        }
        if self.case.spec.thread_safe {
            object["thread_safe"] = true.into();
        }
        if self.case.spec.threads > 1 {
            object["threads"] = self.case.spec.threads.into();
        }
        if self.case.spec.idle_peers > 0 {
            object["idle_peers"] = self.case.spec.idle_peers.into();
        }
        if !percentiles.is_empty() {
            object["percentiles_ns"] = percentiles.iter().map(|&(rank, ns)| (rank.to_string(), ns)).collect();
        }
        object.to_string()
    }
}
