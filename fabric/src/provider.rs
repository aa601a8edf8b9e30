//! What is known of providers and cannot be asked of them. A name lists layers: `verbs;ofi_rxm`.

/// Those that are chosen without being named, best first. In 1.17 `net` is the native TCP
/// provider, and `tcp` exists only under `ofi_rxm`; in 1.18 `net` took the name `tcp`.
pub(crate) const PREFERRED: [&str; 9] =
    ["efa", "cxi", "verbs;ofi_rxm", "psm3", "opx", "net", "tcp", "tcp;ofi_rxm", "sockets"];

fn core(provider: &str) -> &str {
    provider.split_once(';').map_or(provider, |(core, _)| core)
}

/// Whether it also runs over plain sockets, and is then no better than the TCP provider.
pub(crate) fn may_lack_hardware(provider: &str) -> bool {
    matches!(provider, "psm3" | "opx")
}

/// `counts` are the domain's numbers of endpoints and of queues, which are 0 if unknown.
pub(crate) fn contexts(provider: &str, counts: [usize; 2]) -> usize {
    // These report a nominal figure, which bounds nothing.
    let is_software = matches!(core(provider), "tcp" | "net" | "sockets" | "udp" | "shm");
    counts.into_iter().filter(|&count| count > 0 && !is_software).min().unwrap_or(usize::MAX)
}

/// These apply atomics in the target's progress loop, with the compiler's atomic built-ins.
pub(crate) fn has_cpu_atomics(provider: &str) -> bool {
    provider == "sockets" || provider.ends_with(";ofi_rxm")
}

/// Both accept `FI_DELIVERY_COMPLETE`. But verbs completes a write once the target's NIC has it,
/// and rxd ignores the flag.
pub(crate) fn confirms_delivery(provider: &str) -> bool {
    core(provider) != "verbs" && !provider.ends_with(";ofi_rxd")
}
