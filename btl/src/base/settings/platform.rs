//! Lays the user's settings over an instance type's row of the platform table.

use std::time::Duration;

use bytelane_fabric::platform::Rules;
use bytelane_hwloc::{Platform, Protocol};

use super::Settings;

impl Settings {
    /// The rules for NCCL on an EC2 instance, or with `None` on any other host.
    pub fn platform_rules(&self, platform: Option<&Platform>) -> Rules {
        let mut rules = Rules::default();
        if let Some(row) = platform {
            rules.instance_type = Some(row.instance_type.clone());
            rules.latency = Duration::from_micros(row.latency_us.into());
            rules.duplicate_connections = row.duplicate_connections as usize;
            rules.requires_gdr = row.requires_gdr;
            rules.requires_native_writes = row.protocol == Some(Protocol::Rdma);
            rules.tuning.clone_from(&row.nccl_variables);
            rules.is_neuron = row.is_neuron;
        }
        let own = &self.values;
        amend(&mut rules.latency, own.nccl_latency);
        amend(&mut rules.duplicate_connections, own.duplicate_connections);
        amend(&mut rules.requires_gdr, own.require_gdr);
        amend(&mut rules.requires_native_writes, own.require_native_writes);
        rules
    }
}

fn amend<T: Copy>(rule: &mut T, setting: Option<T>) {
    *rule = setting.unwrap_or(*rule);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Source;

    #[test]
    fn a_setting_overrides_its_column_of_the_table() {
        for (instance_type, setting, expected) in [
            ("", None, (0, 0, false, false)),
            ("c5n.18xlarge", None, (75, 0, false, false)),
            ("p3dn.24xlarge", None, (150, 4, false, false)),
            ("p3dn.24xlarge", Some(("duplicate_connections", "0")), (150, 0, false, false)),
            ("p4d.24xlarge", None, (75, 0, true, false)),
            ("p5.48xlarge", None, (75, 0, true, true)),
            ("p5.48xlarge", Some(("nccl_latency", "20 us")), (20, 0, true, true)),
            ("p5.48xlarge", Some(("require_gdr", "off")), (75, 0, false, true)),
            ("p5.48xlarge", Some(("require_native_writes", "no")), (75, 0, true, false)),
        ] {
            let mut settings = Settings::default();
            setting.inspect(|(name, text)| settings.set(name, text, Source::Program).unwrap());
            let rules = settings.platform_rules(Platform::of(instance_type).ok().as_ref());
            let found = (
                rules.latency.as_micros(),
                rules.duplicate_connections,
                rules.requires_gdr,
                rules.requires_native_writes,
            );
            assert_eq!(found, expected, "{instance_type} {setting:?}");
        }
    }
}
