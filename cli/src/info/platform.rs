//! What the NCCL plugin decides on an EC2 instance, with this process's settings and variables.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use bytelane::Settings;
use bytelane_fabric::platform::{Findings, WriteOrder, process_environment};
use bytelane_hwloc::Platform;
use serde::Serialize;

/// Stands in where the library is missing.
const OLDEST_LIBFABRIC: (u32, u32) = (1, 17);

#[derive(Serialize)]
pub struct Decisions {
    instance_type: String,
    latency_us: f64,
    duplicate_connections: usize,
    requires_gdr: bool,
    /// The table's column. The plugin always puts, so `RDMA` only makes native writes required.
    protocol: Option<String>,
    requires_native_writes: bool,
    /// `asked`, `assumed` or `unasked`, of an EFA that reaches GPU memory.
    write_order: &'static str,
    /// Whether the virtual machine hides switches or NUMA nodes, which a topology file supplies.
    hides_topology: bool,
    variables: BTreeMap<&'static str, Variable>,
    warning: Option<String>,
}

#[derive(Serialize)]
struct Variable {
    value: String,
    condition: Option<&'static str>,
}

impl Decisions {
    pub fn on(platform: &Platform, settings: &Settings) -> Result<Self> {
        let (rules, user) = (settings.platform_rules(Some(platform)), process_environment());
        let with = |change: &dyn Fn(&mut Findings)| {
            let mut found = Findings::default();
            found.has_write_order = true;
            change(&mut found);
            rules.nccl_variables(&found, &user)
        };
        let unordered = with(&|found| found.has_write_order = false);
        let warning = unordered.warning.clone();
        let libfabric = bytelane_fabric::version().unwrap_or(OLDEST_LIBFABRIC);
        let striping = (!platform.supplies_grouping()).then_some("if a device has several NICs");
        let cases = [
            (None, with(&|_| {})),
            (None, rules.fork_safety(libfabric, &user)),
            (Some("without 128-byte order"), unordered),
            (Some("before NCCL 2.18.5"), with(&|found| found.nccl_version = Some(0))),
            (striping, with(&|found| found.topology_file = Some("(generated)".into()))),
        ];
        let mut variables = BTreeMap::new();
        for (condition, changes) in cases {
            for (name, value) in changes.additions {
                variables.entry(name).or_insert(Variable { value, condition });
            }
        }
        Ok(Self {
            instance_type: platform.instance_type.clone(),
            latency_us: rules.latency.as_nanos() as f64 / 1e3,
            duplicate_connections: rules.duplicate_connections,
            requires_gdr: rules.requires_gdr,
            protocol: platform.protocol.map(|protocol| protocol.to_string()),
            requires_native_writes: rules.requires_native_writes,
            write_order: match rules.demands("efa", true, &user)?.write_order {
                WriteOrder::Unasked => "unasked",
                WriteOrder::Assumed => "assumed",
                _ => "asked",
            },
            hides_topology: platform.supplies_grouping(),
            variables,
            warning,
        })
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let need = |is_required| if is_required { "required" } else { "optional" };
        writeln!(out, "\nNCCL on {}, where efa is preferred:", self.instance_type)?;
        for (name, value) in [
            ("Latency", &*format!("{} us", self.latency_us)),
            ("Duplicate connections", &self.duplicate_connections.to_string()),
            ("GPUDirect RDMA", need(self.requires_gdr)),
            ("Protocol", self.protocol.as_deref().unwrap_or("not in the table")),
            ("Native RDMA writes", need(self.requires_native_writes)),
            ("128-byte order", self.write_order),
        ] {
            writeln!(out, "  {name:23}{value}")?;
        }
        for (name, Variable { value, condition }) in &self.variables {
            let condition = condition.map_or(String::new(), |condition| format!(" {condition}"));
            writeln!(out, "  Sets {name}={value}{condition}")?;
        }
        self.warning.iter().try_for_each(|text| writeln!(out, "  Without that order: {text}"))
    }
}
