//! Lists of providers or interfaces, as users type them.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

/// Which providers or interfaces may serve. The default, `auto`, leaves that to bytelane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    patterns: Vec<Pattern>,
    includes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Name(String),
    Prefix(String),
    Subnet(IpNet),
}

/// What a filter says of something that it lets through. Better ones sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Admission {
    /// The user asked for it, at this place in the list.
    Named(usize),
    Unnamed,
}

impl Filter {
    /// Reads `auto`, `a,b` (only these, in that order of preference) or `^a,b` (all but these).
    ///
    /// Case does not matter, and commas or spaces separate the items. An item is a name, an IP
    /// address, the start of either followed by `*`, or a subnet such as `10.1.0.0/16`. A layer's
    /// name matches every provider that has the layer: `tcp` matches `tcp;ofi_rxm` too.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        if text == "auto" {
            return Some(Self::default());
        }
        let text = text.split(';').map(str::trim).collect::<Vec<_>>().join(";");
        let includes = !text.starts_with('^');
        let items = text.split(|c: char| c == ',' || c.is_whitespace());
        // `^a,^b` can only mean `^a,b`.
        let items = items.map(|item| if includes { item } else { item.trim_start_matches('^') });
        let patterns = items.filter(|item| !item.is_empty()).map(Pattern::parse);
        let patterns: Vec<_> = patterns.collect::<Option<_>>()?;
        (!patterns.is_empty()).then_some(Self { patterns, includes })
    }

    /// Judges something that goes by any of `names`.
    pub(super) fn admit(&self, names: &[&str], ip: Option<IpAddr>) -> Option<Admission> {
        let place = self.patterns.iter().position(|pattern| pattern.matches(names, ip));
        if self.includes {
            place.map(Admission::Named)
        } else {
            place.is_none().then_some(Admission::Unnamed)
        }
    }
}

impl Pattern {
    fn parse(item: &str) -> Option<Self> {
        if let Ok(subnet) = item.parse().or_else(|_| item.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Subnet(subnet));
        }
        let is_plain = |name: &str| !name.contains(|c: char| "*^/".contains(c) || c.is_control());
        match item.strip_suffix('*') {
            Some(prefix) => is_plain(prefix).then(|| Self::Prefix(prefix.into())),
            None => is_plain(item).then(|| Self::Name(item.into())),
        }
    }

    fn matches(&self, names: &[&str], ip: Option<IpAddr>) -> bool {
        let mut names = Vec::from_iter(names.iter().map(|name| name.to_ascii_lowercase()));
        names.extend(ip.map(|ip| ip.to_string()));
        match self {
            Self::Name(wanted) => names.contains(wanted),
            Self::Prefix(prefix) => names.iter().any(|name| name.starts_with(prefix)),
            Self::Subnet(subnet) => ip.is_some_and(|ip| subnet.contains(&ip)),
        }
    }
}

/// Shows what [`Filter::parse`] reads.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.patterns.is_empty() {
            return f.write_str("auto");
        }
        let items = self.patterns.iter().map(|pattern| match pattern {
            Pattern::Name(name) => name.clone(),
            Pattern::Prefix(prefix) => format!("{prefix}*"),
            Pattern::Subnet(subnet) => subnet.to_string(),
        });
        let sign = if self.includes { "" } else { "^" };
        write!(f, "{sign}{}", items.collect::<Vec<_>>().join(","))
    }
}
