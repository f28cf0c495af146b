//! The results as an SVG picture: time and bandwidth over size.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use uct::ucs::settings::Size;
use uct_tools::printable;

use super::{Row, summary};

/// Colours that stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const FONT: &str = "sans-serif";

/// For each label, the base-2 logarithms of sizes and the values there.
type Curves = BTreeMap<String, Vec<(f64, f64)>>;

pub(super) struct Plot {
    path: PathBuf,
    times: Curves,
    bandwidths: Curves,
}

impl Plot {
    /// Finds out now, not after the tests, whether `path` can be written.
    pub(super) fn new(path: &Path) -> Result<Self> {
        let is_svg = path.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("svg"));
        ensure!(is_svg, "--plot writes SVG, so the name {} should end in .svg", path.display());
        let probe = match File::create_new(path) {
            Ok(_) => fs::remove_file(path),
            Err(_) => File::options().append(true).open(path).map(drop),
        };
        probe.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), times: Curves::new(), bandwidths: Curves::new() })
    }

    pub(super) fn add(&mut self, row: &Row<'_>) {
        let name = if row.case.is_sweep { printable(&row.case.title()) } else { row.case.test.to_string() };
        let words =
            [Some(name), row.transport().map(str::to_owned), row.case.spec.layout.map(|it| it.to_string())];
        let label = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let x = (row.case.size as f64).max(0.5).log2();
        self.times.entry(label.clone()).or_default().push((x, row.measured.ns_per_op.log10()));
        let bandwidth = row.bytes_per_second().map(|bytes| (x, bytes / f64::from(1 << 30)));
        self.bandwidths.entry(label).or_default().extend(bandwidth);
    }

    pub(super) fn save(self) -> Result<()> {
        let mut svg = String::new();
        {
            let has_bandwidth = self.bandwidths.values().any(|points| !points.is_empty());
            let width = if has_bandwidth { 1200 } else { 600 };
            let picture = SVGBackend::with_string(&mut svg, (width, 450)).into_drawing_area();
            picture.fill(&WHITE)?;
            let (left, right) = picture.split_horizontally(600);
            let (low, high) = extent(&self.times, |&(_, y)| y);
            let decades = low.floor()..high.floor() + 1.0;
            let labels = (decades.end - decades.start) as usize + 1;
            panel(&left, "Time per operation", &self.times, decades, labels, |y| {
                summary::time(10_f64.powf(y))
            })?;
            if has_bandwidth {
                let top = (extent(&self.bandwidths, |&(_, y)| y).1 * 1.1).max(1e-6);
                let label = |y| summary::bandwidth(y * f64::from(1 << 30));
                panel(&right, "Bandwidth", &self.bandwidths, 0.0..top, 8, label)?;
            }
            picture.present()?;
        }
        fs::write(&self.path, svg).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

fn extent(curves: &Curves, coordinate: impl Fn(&(f64, f64)) -> f64) -> (f64, f64) {
    let values = || curves.values().flatten().map(&coordinate);
    (values().reduce(f64::min).unwrap_or(0.0), values().reduce(f64::max).unwrap_or(0.0))
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    curves: &Curves,
    range: std::ops::Range<f64>,
    labels: usize,
    label: impl Fn(f64) -> String,
) -> Result<()> {
    let (smallest, largest) = extent(curves, |&(x, _)| x);
    let sizes = smallest.floor() - 0.5..largest.ceil() + 0.5;
    let size_labels = ((sizes.end - sizes.start) as usize + 1).min(14);
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 20))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(84)
        .build_cartesian_2d(sizes, range)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 14))
        .x_desc("size")
        .x_labels(size_labels)
        .x_label_formatter(&|x| {
            if x.fract() == 0.0 { Size(x.exp2() as usize).to_string() } else { String::new() }
        })
        .y_labels(labels)
        .y_label_formatter(&|&y| label(y))
        .draw()?;
    for ((name, points), &colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let mut points = points.clone();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        chart.draw_series(points.iter().map(|&point| Circle::new(point, 3, colour.filled())))?;
        chart
            .draw_series(LineSeries::new(points, colour.stroke_width(2)))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 14)).background_style(WHITE.mix(0.8));
    Ok(legend.draw()?)
}
