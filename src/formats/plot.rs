//! Charts with axes, as `.svg` or `.png`. The font is built in, so no display or system font is needed.

use super::{Chart, ChartData, FileError, Result, disk, image};
use crate::diagnostic::OrBug;
use crate::types::{Scalar, Type};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use std::ops::Range;
use std::path::Path;
use std::sync::Once;
use std::sync::atomic::AtomicBool;

const SIZE: (u32, u32) = (800, 600);
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(31, 95, 170);
const COLOUR_BAR_WIDTH: u32 = 130;
/// An SVG has an element for each cell of a heatmap, so a larger one is sampled.
const SVG_CELLS: usize = 200;
/// Differences and ticks of numbers within this, and above its inverse, neither overflow nor vanish.
const LARGEST: f64 = 1e290;

type Drawn<B, T = ()> = Result<T, DrawingAreaErrorKind<<B as DrawingBackend>::ErrorType>>;
type Axes<'a, B> = ChartContext<'a, B, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

/// The range of the finite ones, widened until it has room for ticks.
fn range_of(values: &[f64]) -> Range<f64> {
    let finite = || values.iter().filter(|value| value.is_finite()).map(|value| value.clamp(-LARGEST, LARGEST));
    let (low, high) = finite().reduce(f64::min).zip(finite().reduce(f64::max)).unwrap_or((0.0, 1.0));
    let size = low.abs().max(high.abs());
    if high - low > (1e-11 * size).max(1.0 / LARGEST) {
        return low..high;
    }
    let margin = if size > 1.0 / LARGEST { 0.05 * size } else { 1.0 };
    low - margin..high + margin
}

fn with_margin(range: Range<f64>) -> Range<f64> {
    let margin = 0.04 * (range.end - range.start);
    range.start - margin..range.end + margin
}

/// A tick's number, without the last digits that adding up steps has left.
fn label(range: &Range<f64>) -> impl Fn(&f64) -> String + use<> {
    let span = (range.end - range.start).abs();
    move |tick| {
        let rounded: f64 = format!("{tick:.12e}").parse().ok().or_bug("a float does not parse");
        match rounded.abs() {
            size if size < 1e-9 * span => "0".into(),
            1e-4..1e7 => rounded.to_string(),
            _ => format!("{rounded:e}"),
        }
    }
}

/// XML has no control characters.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn axes<'a, B: DrawingBackend>(
    area: &'a DrawingArea<B, Shift>,
    [x, y]: [Range<f64>; 2],
    [x_label, y_label]: [&str; 2],
    x_ticks: usize,
) -> Drawn<B, Axes<'a, B>> {
    let (across, down) = (label(&x), label(&y));
    let mut axes =
        ChartBuilder::on(area).margin(18).x_label_area_size(50).y_label_area_size(75).build_cartesian_2d(x, y)?;
    let mut mesh = axes.configure_mesh();
    mesh.x_labels(x_ticks).x_label_formatter(&across).y_label_formatter(&down).label_style((FONT, 16));
    mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.1));
    mesh.x_desc(one_line(x_label)).y_desc(one_line(y_label)).axis_desc_style((FONT, 18)).draw()?;
    Ok(axes)
}

fn draw<B: DrawingBackend>(backend: B, chart: &Chart, most_cells: usize) -> Drawn<B> {
    let whole = backend.into_drawing_area();
    whole.fill(&WHITE)?;
    let area = if chart.title.is_empty() { whole.clone() } else { whole.titled(&one_line(chart.title), (FONT, 26))? };
    match &chart.data {
        ChartData::Points { x, y, are_joined } => {
            let mut axes = axes(&area, [x, y].map(|values| with_margin(range_of(values))), chart.labels, 9)?;
            let points = Vec::from_iter(x.iter().copied().zip(y.iter().copied()));
            // What is not finite leaves a gap.
            for run in points.split(|(x, y)| !(x.abs() <= LARGEST && y.abs() <= LARGEST)) {
                match *are_joined && run.len() > 1 {
                    true => axes.draw_series(LineSeries::new(run.iter().copied(), INK.stroke_width(2)))?,
                    false => axes.draw_series(run.iter().map(|point| Circle::new(*point, 3, INK.filled())))?,
                };
            }
        }
        ChartData::Grid { values, shape: [rows, columns] } => {
            let (scale, (left, right)) = (range_of(values), area.split_horizontally(SIZE.0 - COLOUR_BAR_WIDTH));
            let span = scale.end - scale.start;
            let colour = |value: f64| match value.is_nan() {
                true => RED.filled(),
                false => ViridisRGB::get_color(((value - scale.start) / span).clamp(0.0, 1.0)).filled(),
            };
            let edge = |index: usize| index as f64 - 0.5;
            let parts =
                |len: usize| (0..len.min(most_cells)).map(move |k| [k, k + 1].map(|k| k * len / len.min(most_cells)));
            let cells = parts(*rows).flat_map(|down| parts(*columns).map(move |across| (down, across)));
            let cell = |([top, bottom], [first, last]): ([usize; 2], [usize; 2])| {
                Rectangle::new(
                    [(edge(first), edge(top)), (edge(last), edge(bottom))],
                    colour(values[top * columns + first]),
                )
            };
            // As in a printed matrix, the first row is at the top.
            let extents = [edge(0)..edge(*columns.max(&1)), edge(*rows.max(&1))..edge(0)];
            axes(&left, extents, chart.labels, 9.min(*columns.max(&1)))?.draw_series(cells.map(cell))?;
            let level = |step: u8| scale.start + span * f64::from(step) / 128.0;
            let band = |step| Rectangle::new([(0.0, level(step)), (1.0, level(step + 1))], colour(level(step)));
            axes(&right, [0.0..1.0, scale.clone()], ["", ""], 0)?.draw_series((0..128).map(band))?;
        }
    }
    whole.present()
}

pub fn save(path: &Path, chart: &Chart, cancel: &AtomicBool) -> Result<()> {
    static HAS_FONT: Once = Once::new();
    HAS_FONT.call_once(|| {
        plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular())
            .ok()
            .or_bug("the font is damaged")
    });
    match &path.extension().unwrap_or_default().to_string_lossy().to_lowercase()[..] {
        "svg" => {
            let mut text = String::new();
            draw(SVGBackend::with_string(&mut text, SIZE), chart, SVG_CELLS).ok().or_bug("a chart cannot be drawn");
            disk::replace(path, cancel, |out| Ok(out.write_all(text.as_bytes())?))
        }
        "png" => {
            let shape = [SIZE.1 as usize, SIZE.0 as usize, 3];
            let mut pixels = vec![0; shape.iter().product()];
            draw(BitMapBackend::with_buffer(&mut pixels, SIZE), chart, shape[0]).ok().or_bug("a chart cannot be drawn");
            disk::replace(path, cancel, |out| image::save(out, &Type::Scalar(Scalar::U8), &shape, &pixels))
        }
        _ => Err(FileError::NotAPicture.into()),
    }
}
