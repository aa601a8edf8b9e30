//! Draws a node as SVG: a panel for each NUMA node, in which a rank's CPUs, GPUs and NICs have its
//! colour.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use bytelane_hwloc::{IndexSet, Level, Location, Placement, Plan, Topology};
use quick_xml::escape::escape;

use crate::columns::join;
use crate::node::gpu_label;

const MARGIN: usize = 12;
const ROW: usize = 24;
const CPU_WIDTH: usize = 33;
const CPUS_PER_ROW: usize = 16;
const INNER_WIDTH: usize = CPU_WIDTH * CPUS_PER_ROW;
const PANEL_WIDTH: usize = INNER_WIDTH + 2 * MARGIN;
const PANELS_PER_ROW: usize = 2;
/// What fits in a row.
const MOST_CHARACTERS: usize = 74;

const UNUSED: &str = "#ececec";
const COLOURS: [&str; 8] =
    ["#8ecae6", "#ffc46b", "#8fd9b6", "#f4a6c6", "#c3b1f0", "#f5e67a", "#f7a08b", "#b5c99a"];

/// A box with a label, in the colours of the ranks that use it.
struct Tile {
    label: String,
    ranks: IndexSet,
}

#[derive(Default)]
struct Panel {
    cpus: Vec<Tile>,
    /// The ranks, then the devices.
    rows: Vec<Tile>,
}

pub fn draw(node: &Topology, plan: &Plan<'_>) -> String {
    let (panels, mut body) = (Vec::from_iter(panels(node, plan)), String::new());
    let title = format!("{} ranks, planned from {}", plan.ranks.len(), node.source());
    text(&mut body, MARGIN, MARGIN, &title, "font-weight=\"bold\"");
    let mut top = 2 * MARGIN + ROW;
    for side_by_side in panels.chunks(PANELS_PER_ROW) {
        let height = side_by_side.iter().map(|(_, panel)| panel.height()).max().unwrap_or(0);
        for (column, (numa, panel)) in side_by_side.iter().enumerate() {
            panel.draw(&mut body, numa, (MARGIN + column * (PANEL_WIDTH + MARGIN), top), height);
        }
        top += height + MARGIN;
    }
    let width = MARGIN + panels.len().min(PANELS_PER_ROW) * (PANEL_WIDTH + MARGIN);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{top}\" \
         viewBox=\"0 0 {width} {top}\" font-family=\"monospace\" font-size=\"11\">\n\
         <rect width=\"{width}\" height=\"{top}\" fill=\"white\"/>\n{body}</svg>\n"
    )
}

/// By NUMA node. Devices that belong to several get a panel of their own.
fn panels(node: &Topology, plan: &Plan<'_>) -> BTreeMap<IndexSet, Panel> {
    let users = |uses: &dyn Fn(&Placement<'_>) -> bool| {
        (0..).zip(&plan.ranks).filter(|(_, own)| uses(own)).map(|(rank, _)| rank).collect()
    };
    let mut panels = BTreeMap::<_, Panel>::new();
    for cpu in cpus_by_core(node) {
        let tile = Tile { label: cpu.to_string(), ranks: users(&|own| own.cpus.contains(cpu)) };
        panels.entry(node.numa_of(&IndexSet::from_iter([cpu]))).or_default().cpus.push(tile);
    }
    for (rank, own) in (0..).zip(&plan.ranks) {
        let label = format!("Rank {rank}: CPUs {}", own.cpus);
        let home = own.numa.first().into_iter().collect();
        panels
            .entry(home)
            .or_default()
            .rows
            .push(Tile { label, ranks: [rank].into_iter().collect() });
    }
    let gpus = node.gpus().iter().map(|gpu| {
        let label = format!("GPU {}", gpu_label(node, gpu));
        (&gpu.location, label, gpu.name.clone(), users(&|own| own.gpus.contains(&gpu)))
    });
    let nics = node.best_nics().into_iter().map(|nic| {
        let name = format!("{} {}", nic.kind, join(&nic.names, " "));
        (&nic.location, format!("NIC {}", nic.pci), name, users(&|own| own.nics.contains(&nic)))
    });
    let mut devices: Vec<(&Location, _, _, IndexSet)> = gpus.chain(nics).collect();
    devices.sort_by_key(|device| device.0);
    for (location, address, name, ranks) in devices {
        let whose = match ranks.len() {
            0 => "unused".into(),
            1 => format!("rank {ranks}"),
            _ => format!("ranks {ranks}"),
        };
        let label = format!("{address}, {whose}: {name}");
        panels.entry(location.numa.clone()).or_default().rows.push(Tile { label, ranks });
    }
    panels
}

/// With the hardware threads of a core next to each other.
fn cpus_by_core(node: &Topology) -> Vec<u32> {
    let threads = node.objects(Level::Thread).iter().enumerate();
    let order = HashMap::<_, _>::from_iter(threads.map(|(at, thread)| (thread.os_index, at)));
    let mut cpus = Vec::from_iter(node.allowed_cpus().iter());
    cpus.sort_by_key(|&cpu| order.get(&Some(cpu)));
    cpus
}

impl Panel {
    fn cpu_rows(&self) -> usize {
        self.cpus.len().div_ceil(CPUS_PER_ROW)
    }

    fn height(&self) -> usize {
        (1 + self.cpu_rows() + self.rows.len()) * ROW + 2 * MARGIN
    }

    fn draw(&self, svg: &mut String, numa: &IndexSet, (x, y): (usize, usize), height: usize) {
        rectangle(svg, (x, y), (PANEL_WIDTH, height), "fill=\"none\" stroke=\"#777\" rx=\"6\"");
        let (left, top) = (x + MARGIN, y + MARGIN / 2);
        text(svg, left, top, &format!("NUMA node {numa}"), "font-weight=\"bold\"");
        for (at, cpu) in self.cpus.iter().enumerate() {
            let corner =
                (left + at % CPUS_PER_ROW * CPU_WIDTH, top + (1 + at / CPUS_PER_ROW) * ROW);
            cpu.draw(svg, corner, CPU_WIDTH);
        }
        for (at, row) in self.rows.iter().enumerate() {
            row.draw(svg, (left, top + MARGIN / 2 + (1 + self.cpu_rows() + at) * ROW), INNER_WIDTH);
        }
    }
}

impl Tile {
    fn draw(&self, svg: &mut String, (x, y): (usize, usize), width: usize) {
        let colours = self.ranks.iter().map(|rank| COLOURS[rank as usize % COLOURS.len()]);
        let mut colours = Vec::from_iter(colours.take(COLOURS.len()));
        colours.extend(colours.is_empty().then_some(UNUSED));
        let edge = |at| x + at * (width - 2) / colours.len();
        for (at, colour) in colours.iter().enumerate() {
            let size = (edge(at + 1) - edge(at), ROW - 2);
            rectangle(svg, (edge(at), y), size, &format!("fill=\"{colour}\""));
        }
        text(svg, x + 3, y, &self.label, "");
    }
}

fn rectangle(svg: &mut String, (x, y): (usize, usize), (w, h): (usize, usize), style: &str) {
    _ = writeln!(svg, "<rect x=\"{x}\" y=\"{y}\" width=\"{w}\" height=\"{h}\" {style}/>");
}

/// What does not fit is cut off, and shows as a tooltip.
fn text(svg: &mut String, x: usize, top: usize, words: &str, style: &str) {
    let words = words.replace(|it: char| it.is_control() || it >= '\u{fffe}', " ");
    let shown = String::from_iter(words.chars().take(MOST_CHARACTERS));
    let rest = (shown != words).then(|| format!("...<title>{}</title>", escape(&words)));
    let (y, shown, rest) = (top + 15, escape(&shown), rest.unwrap_or_default());
    _ = writeln!(svg, "<text x=\"{x}\" y=\"{y}\" {style}>{shown}{rest}</text>");
}
