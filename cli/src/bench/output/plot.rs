//! Draws a sweep as SVG. The viewer renders the text, so no fonts are needed here.

use anyhow::Result;
use plotters::prelude::*;

use crate::bench::benchmark::Unit;
use crate::bench::row::Row;
use crate::bench::sizes;

const FONT: &str = "sans-serif";
const MEDIAN_COLOUR: RGBColor = RGBColor(0, 114, 178);
const TAIL_COLOUR: RGBColor = RGBColor(230, 159, 0);

pub fn draw(title: &str, unit: Unit, rows: &[Row]) -> Result<String> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| row.size);
    let curve = |figure: fn(&Row) -> f64| -> Vec<_> {
        // A logarithmic axis has no zero, so empty messages stand one step left of one byte.
        rows.iter().map(|row| ((row.size as f64).max(0.5), figure(row))).collect()
    };
    let curves = [
        ("median", MEDIAN_COLOUR, curve(|row| row.value)),
        ("99th percentile", TAIL_COLOUR, curve(|row| row.p99)),
    ];
    let points = || curves.iter().flat_map(|(.., points)| points);
    let (left, right) = extent(points().map(|point| point.0));
    let (bottom, top) = extent(points().map(|point| point.1));
    let decade = |value: f64, round: fn(f64) -> f64| 10f64.powf(round(value.log10()));

    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, (900, 540)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(title, (FONT, 22))
        .margin(20)
        .x_label_area_size(50)
        .y_label_area_size(70)
        .build_cartesian_2d(
            (left / 1.5..right * 1.5).log_scale().base(2.0),
            (decade(bottom, f64::floor)..decade(top * 1.01, f64::ceil)).log_scale(),
        )?;
    chart
        .configure_mesh()
        .x_desc("size")
        .y_desc(unit.to_string())
        .x_labels(12)
        .x_label_formatter(&|&size| sizes::label((size + 0.25) as usize))
        .y_label_formatter(&|&value| (value as f32).to_string())
        .label_style((FONT, 15))
        .light_line_style(TRANSPARENT)
        .draw()?;
    for (name, colour, points) in curves {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let free_corner = match unit {
        Unit::MillionsPerSecond => SeriesLabelPosition::UpperRight,
        Unit::Microseconds | Unit::GigabytesPerSecond => SeriesLabelPosition::UpperLeft,
    };
    chart.configure_series_labels().position(free_corner).label_font((FONT, 15)).draw()?;
    canvas.present()?;
    drop(chart);
    drop(canvas);
    Ok(svg)
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, 0.0), |(least, most), value| (least.min(value), most.max(value)))
}
