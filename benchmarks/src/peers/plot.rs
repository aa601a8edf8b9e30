//! Draws the standings as SVG: a panel for each metric, with a line for each contender.

use std::error::Error;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::standings::Standings;
use crate::figure::Metric;
use crate::size::Size;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Curve = Vec<(f64, f64)>;

/// About the width of a README, so that the text keeps its size there.
const CANVAS: (u32, u32) = (960, 420);
const HEADER_HEIGHT: u32 = 56;
const FONT: &str = "sans-serif";

/// By contender. They differ for the colour-blind too.
const COLOURS: [RGBColor; 6] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(130, 130, 130),
    RGBColor(204, 121, 167),
];

pub fn draw(standings: &Standings, caption: &str) -> Result<String, Box<dyn Error>> {
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, CANVAS).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (header, body) = canvas.split_vertically(HEADER_HEIGHT);
        draw_header(&header, standings, caption)?;

        let mut metrics: Vec<_> = standings.figures.iter().map(|figure| figure.metric).collect();
        metrics.sort_by_key(|&metric| metric as u8);
        metrics.dedup();
        for (area, &metric) in body.split_evenly((1, metrics.len())).iter().zip(&metrics) {
            let contenders = 0..standings.entries.len();
            let curves: Vec<_> = contenders.map(|index| curve(standings, index, metric)).collect();
            let (bottom, top) = extent(&curves, |point| point.1);
            match metric {
                Metric::Latency => {
                    draw_panel(area, metric, &curves, (bottom / 1.5..top * 1.5).log_scale())?;
                }
                _ => draw_panel(area, metric, &curves, 0.0..top * 1.05)?,
            }
        }
        canvas.present()?;
    }
    Ok(svg)
}

fn line_style(contender: usize) -> ShapeStyle {
    COLOURS[contender].filled().stroke_width(if contender == 0 { 4 } else { 2 })
}

fn draw_header(area: &Area, standings: &Standings, caption: &str) -> Result<(), Box<dyn Error>> {
    area.draw(&Text::new(caption, (12, 10), (FONT, 20)))?;
    let places = area.margin(34, 0, 12, 0).split_evenly((1, COLOURS.len()));
    for (contender, (entry, place)) in standings.entries.iter().zip(places).enumerate() {
        place.draw(&PathElement::new([(0, 7), (14, 7)], line_style(contender).stroke_width(4)))?;
        place.draw(&Text::new(entry.title.as_str(), (18, 2), (FONT, 15)))?;
    }
    Ok(())
}

/// The medians, by size.
fn curve(standings: &Standings, contender: usize, metric: Metric) -> Curve {
    let figures = standings.figures.iter().enumerate();
    let mut points: Curve = figures
        // A logarithmic axis has no place for empty messages.
        .filter(|(_, figure)| figure.metric == metric && figure.size.0 > 0)
        .map(|(index, figure)| (figure.size.0 as f64, standings.value(contender, index).median))
        .collect();
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    points
}

fn extent(curves: &[Curve], coordinate: fn(&(f64, f64)) -> f64) -> (f64, f64) {
    let values = || curves.iter().flatten().map(coordinate);
    (values().reduce(f64::min).unwrap_or(1.0), values().reduce(f64::max).unwrap_or(1.0))
}

fn draw_panel<Y>(area: &Area, metric: Metric, curves: &[Curve], y: Y) -> Result<(), Box<dyn Error>>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let better = if metric.is_speed() { "higher" } else { "lower" };
    let (left, right) = extent(curves, |point| point.0);
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{}, {} ({better} is better)", metric.name(), metric.unit()), (FONT, 17))
        .margin(8)
        .margin_right(14)
        .x_label_area_size(24)
        .y_label_area_size(46)
        .build_cartesian_2d((left / 1.1..right * 1.1).log_scale().base(2.0), y)?;
    chart
        .configure_mesh()
        .x_labels(5)
        .y_labels(8)
        .max_light_lines(0)
        .x_label_formatter(&|size| Size(size.round() as u64).to_string())
        .y_label_formatter(&|&value| (value as f32).to_string())
        .label_style((FONT, 15))
        .bold_line_style(BLACK.mix(0.1))
        .draw()?;
    // bytelane's comes last, to lie on top.
    for (contender, curve) in curves.iter().enumerate().rev() {
        let lone_point_size = if curve.len() == 1 { 4 } else { 0 };
        let line = LineSeries::new(curve.clone(), line_style(contender));
        chart.draw_series(line.point_size(lone_point_size))?;
    }
    Ok(())
}
