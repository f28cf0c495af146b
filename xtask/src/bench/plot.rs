//! The sweeps of one transport as an SVG picture, with a panel for each test.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::duel::Outcome;
use super::units;

const PANEL: (u32, u32) = (500, 320);
const COLUMNS: usize = 2;
const FONT: &str = "sans-serif";
/// Colours that stay apart for colour-blind readers.
const OURS: RGBColor = RGBColor(0, 114, 178);
const THEIRS: RGBColor = RGBColor(213, 94, 0);

/// Each curve has the outcomes of one test, by rising size.
pub(super) fn draw(curves: &[&[Outcome]], rival: &str) -> Result<String> {
    let (rows, columns) = (curves.len().div_ceil(COLUMNS), curves.len().min(COLUMNS));
    let mut svg = String::new();
    {
        let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
        let picture = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        picture.fill(&WHITE)?;
        for (area, curve) in picture.split_evenly((rows, columns)).iter().zip(curves) {
            panel(area, curve, rival)?;
        }
        picture.present()?;
    }
    Ok(svg)
}

/// Both axes are logarithmic, which hides how far apart the lines are, so each size is labelled with its ratio.
fn panel(area: &DrawingArea<SVGBackend<'_>, Shift>, curve: &[Outcome], rival: &str) -> Result<()> {
    let case = &curve[0].case;
    let is_latency = case.test.ends_with("_lat");
    let (quantity, label): (_, fn(f64) -> String) =
        if is_latency { ("latency", units::time) } else { ("bandwidth", units::bandwidth) };
    let line = |time: fn(&Outcome) -> f64| -> Vec<(f64, f64)> {
        let point = |size: f64, ns| (size, if is_latency { ns } else { size / ns });
        curve.iter().map(|outcome| point(outcome.case.size as f64, time(outcome))).collect()
    };
    let (ours, theirs) = (line(|outcome| outcome.ours_ns), line(|outcome| outcome.rival_ns));

    let sizes: Vec<f64> = ours.iter().map(|&(size, _)| size).collect();
    let (smallest, largest) = extent(sizes.iter().copied());
    let (low, high) = extent(ours.iter().chain(&theirs).map(|&(_, value)| value));
    let (beside, above) = ((largest / smallest).powf(0.06), (high / low).powf(0.18).max(1.5));
    let (bottom, top) = (low / 1.5, high * above);
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{} on {}: {quantity}", case.test, case.transport), (FONT, 20))
        .margin(12)
        .x_label_area_size(26)
        .y_label_area_size(72)
        .build_cartesian_2d(
            (smallest / beside..largest * beside).log_scale().with_key_points(sizes),
            (bottom..top).log_scale().with_key_points(round_values(bottom, high * above.powf(0.4))),
        )?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.1))
        .label_style((FONT, 15))
        .x_label_formatter(&|&size| units::bytes(size as u64))
        .y_label_formatter(&|&value| label(value))
        .draw()?;
    for (name, points, colour) in [(rival, &theirs, THEIRS), ("uct", &ours, OURS)] {
        chart
            .draw_series(LineSeries::new(points.clone(), colour.filled().stroke_width(2)).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2)));
    }
    let style = TextStyle::from((FONT, 15)).pos(Pos::new(HPos::Center, VPos::Top));
    chart.draw_series(curve.iter().map(|Outcome { case, ratio, .. }| {
        EmptyElement::at((case.size as f64, top)) + Text::new(format!("{ratio:.2}×"), (0, 2), style.clone())
    }))?;
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).label_font((FONT, 15)).background_style(WHITE.mix(0.8));
    Ok(legend.draw()?)
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
}

/// The powers of ten in the range, and in a narrow one their doubles and fivefolds too.
fn round_values(low: f64, high: f64) -> Vec<f64> {
    let steps: &[f64] = if high / low < 500.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decades = (low.log10().floor() as i32..=high.log10().floor() as i32).map(|power| 10_f64.powi(power));
    let values = decades.flat_map(|decade| steps.iter().map(move |step| step * decade));
    values.filter(|value| (low..high).contains(value)).collect()
}
