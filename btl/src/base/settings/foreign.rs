//! What the user has told libfabric and Open MPI about TCP. It holds where bytelane's own settings are unset.

use std::env;

use super::{Settings, Source};

/// The variables of each TCP provider, of which the last has the last word.
const LIBFABRIC: [[&str; 3]; 3] = [
    ["FI_SOCKETS_IFACE", "", ""],
    ["FI_NET_IFACE", "FI_NET_PORT_LOW_RANGE", "FI_NET_PORT_HIGH_RANGE"],
    ["FI_TCP_IFACE", "FI_TCP_PORT_LOW_RANGE", "FI_TCP_PORT_HIGH_RANGE"],
];

/// The first port, and how many.
const OPEN_MPI_PORTS: [[&str; 2]; 2] = [
    ["btl_tcp_port_min_v6", "btl_tcp_port_range_v6"],
    ["btl_tcp_port_min_v4", "btl_tcp_port_range_v4"],
];

const FIRST_PORT: u32 = 1024;

impl Settings {
    /// Takes `interfaces` and `ports` from the parameters of Open MPI's tcp BTL, unless they were given
    /// to bytelane itself. `parameter` gives the value of one such as `btl_tcp_if_include`, if it is set.
    pub fn follow_tcp_parameters(&mut self, parameter: impl Fn(&'static str) -> Option<String>) {
        for (name, sign) in [("btl_tcp_if_exclude", "^"), ("btl_tcp_if_include", "")] {
            if let Some(list) = parameter(name) {
                self.inherit("interfaces", &format!("{sign}{}", list.trim()), name);
            }
        }
        for names in OPEN_MPI_PORTS {
            let [first, count] = names.map(|name| number(parameter(name)));
            let last = count.map(|count| first.unwrap_or(FIRST_PORT).saturating_add(count - 1));
            self.inherit_ports([first, last], names[0]);
        }
    }

    pub(super) fn follow_libfabric(&mut self) {
        for [interface, first, last] in LIBFABRIC {
            self.inherit("interfaces", &env::var(interface).unwrap_or_default(), interface);
            self.inherit_ports([first, last].map(|name| number(env::var(name).ok())), first);
        }
    }

    fn inherit_ports(&mut self, [first, last]: [Option<u32>; 2], origin: &'static str) {
        if first.or(last).is_some() {
            let last = last.unwrap_or(u32::MAX).min(u16::MAX.into());
            self.inherit("ports", &format!("{}-{last}", first.unwrap_or(FIRST_PORT)), origin);
        }
    }

    /// A value that makes no sense is for the library that it was given to to complain of.
    fn inherit(&mut self, name: &str, text: &str, origin: &'static str) {
        let is_open = |source| matches!(source, Source::Default | Source::Foreign(_));
        if self.iter().any(|(setting, _, source)| setting.name == name && is_open(source)) {
            _ = self.set(name, text, Source::Foreign(origin));
        }
    }
}

/// Zero means that none is chosen.
fn number(text: Option<String>) -> Option<u32> {
    text?.trim().parse().ok().filter(|&number| number > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn following(settings: &Settings, parameters: &[(&str, &str)]) -> [String; 2] {
        let mut settings = settings.clone();
        settings.follow_tcp_parameters(|name| {
            Some(parameters.iter().find(|it| name.strip_prefix("btl_tcp_") == Some(it.0))?.1.into())
        });
        ["interfaces", "ports"]
            .map(|name| settings.iter().find(|it| it.0.name == name).unwrap().1.into())
    }

    #[test]
    fn open_mpis_parameters_hold_unless_bytelane_has_its_own() {
        let mut settings = Settings::default();
        for (parameters, expected) in [
            (&[("if_exclude", " lo,docker0")][..], ["^lo,docker0", "auto"]),
            (&[("if_include", "10.1.0.0/16"), ("if_exclude", "lo")], ["10.1.0.0/16", "auto"]),
            (&[("if_include", ""), ("port_min_v4", "0")], ["auto", "auto"]),
            (&[("port_min_v4", "20020"), ("port_range_v4", "20")], ["auto", "20020-20039"]),
            (&[("port_min_v6", "65000")], ["auto", "65000-65535"]),
            (&[("port_range_v4", "100")], ["auto", "1024-1123"]),
        ] {
            assert_eq!(following(&settings, parameters), expected);
        }
        settings.set("interfaces", "auto", Source::Environment).unwrap();
        settings.set("ports", "5000", Source::Mca).unwrap();
        let parameters = [("if_include", "eth0"), ("port_min_v4", "20020")];
        assert_eq!(following(&settings, &parameters), ["auto", "5000"]);
    }
}
