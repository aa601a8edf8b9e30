//! The page's pictures, as SVG. They hold only numbers, and no text of the program's.

use std::collections::BTreeMap;
use std::fmt::Write;

use bytelane_status::words::time;

use super::summary::Summary;

const COMPUTING: &str = "#2b6cb0";
const WAITING: &str = "#f2b155";

/// Each stands for a third of the next one's amount.
const SHADES: [&str; 6] = ["#dbe9f6", "#b0d0ea", "#7fb2dc", "#4f90c8", "#2b6cb0", "#153e75"];

/// The room for the labels of the axes.
const LEFT: f64 = 46.0;
const EDGE: f64 = 24.0;

/// Consecutive ranks that share a bar, a row or a column.
#[derive(Clone, Copy)]
struct Bins {
    size: u32,
    ranks_in_each: u32,
    pixels: f64,
}

impl Bins {
    fn new(size: u32, most: u32, length: f64) -> Self {
        let ranks_in_each = size.div_ceil(most);
        Self {
            size,
            ranks_in_each,
            pixels: (length / f64::from(size.div_ceil(ranks_in_each))).floor(),
        }
    }

    fn of(self, rank: u32) -> u32 {
        rank / self.ranks_in_each
    }

    fn start(self, bin: u32) -> f64 {
        f64::from(bin) * self.pixels
    }

    fn length(self) -> f64 {
        self.start(self.size.div_ceil(self.ranks_in_each))
    }

    fn name(self, bin: u32) -> String {
        match (bin * self.ranks_in_each, self.size.min((bin + 1) * self.ranks_in_each) - 1) {
            (first, last) if first == last => format!("rank {first}"),
            (first, last) => format!("ranks {first}-{last}"),
        }
    }

    /// Some ranks, and where the middles of their bins are.
    fn ticks(self) -> impl Iterator<Item = (u32, f64)> {
        let ranks = (0..self.size).step_by(self.size.div_ceil(8).next_power_of_two() as usize);
        ranks.map(move |rank| (rank, self.start(self.of(rank)) + self.pixels / 2.0))
    }
}

pub fn time_per_rank(job: &Summary) -> String {
    let (width, height) = (1024.0f64.min(200.0 * f64::from(job.size)), 180.0);
    let (bins, mut svg, floor) =
        (Bins::new(job.size, 256, width), Svg::default(), EDGE + 12.0 + height);
    let (scale, gap) = (height / job.seconds.max(f64::MIN_POSITIVE), (bins.pixels / 8.0).floor());
    for ranks in job.ranks.chunk_by(|a, b| bins.of(a.rank) == bins.of(b.rank)) {
        // A mean would hide a straggler.
        let it = ranks
            .iter()
            .max_by(|a, b| a.computing.total_cmp(&b.computing))
            .expect("a chunk has some");
        let tip = format!(
            "rank {}: computing {}, waiting {}",
            it.rank,
            time(it.computing),
            time(it.waiting)
        );
        let (x, computing, waiting) =
            (LEFT + bins.start(bins.of(it.rank)), it.computing * scale, it.waiting * scale);
        svg.rectangle([x, floor - computing, bins.pixels - gap, computing], COMPUTING, &tip);
        svg.rectangle([x, floor - computing - waiting, bins.pixels - gap, waiting], WAITING, &tip);
    }
    for (part, label) in
        [(0.0, "0".into()), (0.5, time(job.seconds / 2.0)), (1.0, time(job.seconds))]
    {
        svg.text(LEFT - 6.0, floor - part * height + 4.0, "end", &label);
    }
    svg.text(LEFT - 6.0, floor + 16.0, "end", "rank");
    bins.ticks()
        .for_each(|(rank, x)| svg.text(LEFT + x + 2.0, floor + 16.0, "middle", &rank.to_string()));
    svg.key(LEFT, 4.0, COMPUTING, "computing");
    svg.key(LEFT + 100.0, 4.0, WAITING, "waiting");
    if bins.ranks_in_each > 1 {
        svg.text(
            LEFT + 200.0,
            15.0,
            "start",
            &format!("Each bar is the rank that computed longest of {}.", bins.ranks_in_each),
        );
    }
    svg.finish(LEFT + bins.length() + 10.0, floor + EDGE, "Time computing and waiting, by rank")
}

/// `amounts` are by row and column. `verb` joins a row's ranks to a column's in a sentence.
pub fn heat_map(
    size: u32,
    amounts: impl Iterator<Item = (u32, u32, f64)>,
    verb: &str,
    show: impl Fn(f64) -> String,
) -> String {
    let bins = Bins::new(size, 128, 384.0f64.min(64.0 * f64::from(size)));
    let (side, mut svg, top) = (bins.length(), Svg::default(), 2.0 * EDGE - 6.0);
    let mut cells = BTreeMap::<_, f64>::new();
    amounts.for_each(|(row, column, amount)| {
        *cells.entry((bins.of(row), bins.of(column))).or_default() += amount
    });
    let most = cells.values().copied().fold(0.0, f64::max);
    svg.rectangle([LEFT, top, side, side], "#f6f7f8", "");
    for (&(row, column), &amount) in cells.iter().filter(|cell| *cell.1 > 0.0) {
        let shade = SHADES[(SHADES.len() - 1).saturating_sub((most / amount).log(3.0) as usize)];
        let tip = format!("{} {verb} {}: {}", bins.name(row), bins.name(column), show(amount));
        svg.rectangle(
            [LEFT + bins.start(column), top + bins.start(row), bins.pixels, bins.pixels],
            shade,
            &tip,
        );
    }
    svg.text(LEFT, 14.0, "start", &format!("A row's rank {verb} a column's"));
    for (rank, middle) in bins.ticks() {
        svg.text(LEFT + middle, top - 6.0, "middle", &rank.to_string());
        svg.text(LEFT - 6.0, top + middle + 4.0, "end", &rank.to_string());
    }
    for (step, shade) in (0..).zip(SHADES.iter().rev()) {
        svg.key(
            LEFT + side + 14.0,
            top + 20.0 * f64::from(step),
            shade,
            &format!("≤ {}", show(most / 3f64.powi(step))),
        );
    }
    svg.finish(LEFT + side + 120.0, top + side.max(120.0) + 8.0, "A heat map, rank by rank")
}

#[derive(Default)]
struct Svg(String);

impl Svg {
    fn rectangle(&mut self, [x, y, width, height]: [f64; 4], colour: &str, tip: &str) {
        _ = writeln!(
            self.0,
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.2}" height="{height:.2}" fill="{colour}"><title>{tip}</title></rect>"#
        );
    }

    fn text(&mut self, x: f64, y: f64, anchor: &str, text: &str) {
        _ = writeln!(self.0, r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{text}</text>"#);
    }

    fn key(&mut self, x: f64, y: f64, colour: &str, label: &str) {
        self.rectangle([x, y, 14.0, 14.0], colour, "");
        self.text(x + 19.0, y + 11.0, "start", label);
    }

    fn finish(self, width: f64, height: f64, label: &str) -> String {
        let size = format!(r#"width="{width}" height="{height}" viewBox="0 0 {width} {height}""#);
        format!(
            "<svg {size} role=\"img\" aria-label=\"{label}\" shape-rendering=\"crispEdges\">\n{}</svg>\n",
            self.0
        )
    }
}
