//! Tells NCCL what a virtual machine hides, and that a group of NICs has more than one's lanes.

use super::Place;

/// NCCL takes 16 lanes of 8 GT/s to carry about this many Mbit/s.
const SPEED_OF_16_LANES: u64 = 100_000;

/// A switch that sysfs does not list, so that NCCL can look none of this up.
const SWITCH: &str = r#"class="0x060400" vendor="0xffff" device="0xffff""#;

/// A GPU, or the first NIC of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PciFunction {
    /// Such as `0000:4f:00.0`.
    pub address: String,
    /// Where it is.
    pub place: Place,
    /// For a NIC that stands for several, their speed together in Mbit/s.
    pub group_speed: Option<u64>,
}

/// The text for `NCCL_TOPO_FILE`. NCCL fills in from sysfs whatever this leaves out, such as the
/// functions that have no NUMA node.
pub fn topology_file(functions: &[PciFunction]) -> String {
    let mut placed = Vec::from_iter(functions.iter().filter(|it| it.place.numa.is_some()));
    placed.sort_by_key(|function| (&function.place, &function.address));

    let mut lines = vec![r#"<system version="1">"#.to_owned()];
    let mut switches = 0;
    for node in placed.chunk_by(|a, b| a.place.numa == b.place.numa) {
        lines.push(format!(r#"  <cpu numaid="{}">"#, node[0].place.numa.unwrap_or(0)));
        for neighbours in node.chunk_by(|a, b| a.place == b.place) {
            let elements = neighbours.iter().map(|function| function.element());
            if neighbours[0].place.switch.is_none() || neighbours.len() == 1 {
                lines.extend(elements.map(|element| format!("    {element}")));
                continue;
            }
            switches += 1;
            let uplink = link(neighbours.iter().filter_map(|it| it.group_speed).max().unwrap_or(0));
            lines.push(format!(r#"    <pci busid="ffff:ff:{switches:02x}.0" {SWITCH}{uplink}>"#));
            lines.extend(elements.map(|element| format!("      {element}")));
            lines.push("    </pci>".into());
        }
        lines.push("  </cpu>".into());
    }
    lines.join("\n") + "\n</system>\n"
}

impl PciFunction {
    fn element(&self) -> String {
        let link = self.group_speed.map(link).unwrap_or_default();
        format!(r#"<pci busid="{}"{link}/>"#, self.address)
    }
}

/// NCCL uses only the product of the two attributes.
fn link(speed: u64) -> String {
    let lanes = 16 * speed.div_ceil(SPEED_OF_16_LANES).max(1);
    format!(r#" link_speed="8 GT/s" link_width="{lanes}""#)
}
