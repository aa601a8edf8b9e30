//! What is known of providers and cannot be asked of them. A name lists layers: `verbs;ofi_rxm`.

use crate::library::DMA_BUF_API;

/// Those that are chosen without being named, best first. In 1.17 `net` is the native TCP
/// provider, and `tcp` exists only under `ofi_rxm`; in 1.18 `net` took the name `tcp`.
pub(crate) const PREFERRED: [&str; 9] =
    ["efa", "cxi", "verbs;ofi_rxm", "psm3", "opx", "net", "tcp", "tcp;ofi_rxm", "sockets"];

/// Those that serve only if named, and that an error can name at the peer too.
pub(crate) const OTHERS: [&str; 7] =
    ["net;ofi_rxm", "udp;ofi_rxd", "verbs;ofi_rxd", "psm2", "gni", "ucx", "shm"];

fn core(provider: &str) -> &str {
    provider.split_once(';').map_or(provider, |(core, _)| core)
}

pub(crate) fn is_software(provider: &str) -> bool {
    matches!(core(provider), "tcp" | "net" | "sockets" | "udp" | "shm")
}

/// What joins two endpoints, and so what can be learnt of a silent peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connections {
    /// The kernel's sockets.
    Tcp,
    /// Queue pairs of an RDMA NIC, whose endpoints have IP addresses and ports.
    Rdma,
    /// Nothing: a stopped peer and a dead one look alike.
    None,
}

pub(crate) fn connections(provider: &str) -> Connections {
    match core(provider) {
        "tcp" | "net" | "sockets" => Connections::Tcp,
        _ if provider == "verbs;ofi_rxm" => Connections::Rdma,
        _ => Connections::None,
    }
}

/// Whether it also runs over plain sockets, and is then no better than the TCP provider.
pub(crate) fn may_lack_hardware(provider: &str) -> bool {
    provider == "psm3"
}

/// Whether it opens a shared-memory endpoint beside each of its own unless told that all peers are
/// remote. That costs room in `/dev/shm`, and its queue the descriptor to sleep on.
pub(crate) fn adds_shared_memory(provider: &str) -> bool {
    provider == "efa"
}

/// `counts` are the domain's numbers of endpoints and of queues, which are 0 if unknown.
pub(crate) fn contexts(provider: &str, counts: [usize; 2]) -> usize {
    // Software reports a nominal figure, which bounds nothing.
    let is_bound = |&count: &usize| count > 0 && !is_software(provider);
    counts.into_iter().filter(is_bound).min().unwrap_or(usize::MAX)
}

/// These apply atomics in the target's progress loop, with the compiler's atomic built-ins.
///
/// So does `verbs;ofi_rxm`, but asking it for atomics costs it the order of reads after writes, on
/// which a put's completion relies.
pub(crate) fn has_cpu_atomics(provider: &str) -> bool {
    provider == "sockets" || (is_software(provider) && provider.ends_with(";ofi_rxm"))
}

/// Both accept `FI_DELIVERY_COMPLETE`. But verbs completes a write once the target's NIC has it,
/// and rxd ignores the flag.
pub(crate) fn confirms_delivery(provider: &str) -> bool {
    core(provider) != "verbs" && !provider.ends_with(";ofi_rxd")
}

/// Whether traffic makes a queue's descriptor readable, and `fi_trywait` clears it. psm3 signals its
/// own only from its progress, so a sleeper would never wake. efa's stays readable for ever.
pub(crate) fn wakes_on_traffic(provider: &str) -> bool {
    matches!(provider, "tcp" | "net" | "cxi") || provider.ends_with(";ofi_rxm")
}

/// How a provider's cache of registrations is kept from outliving the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cache {
    /// It has none, or none for the registrations of a client that sets `FI_MR_LOCAL`.
    Absent,
    /// A flag keeps a registration out of it.
    Bypassed,
    /// Every use of memory goes through it, so it needs a [`Monitor`](crate::monitor::Monitor).
    Monitored,
}

pub(crate) fn cache(provider: &str) -> Cache {
    match core(provider) {
        "verbs" => Cache::Bypassed,
        "cxi" | "opx" => Cache::Monitored,
        _ => Cache::Absent,
    }
}

/// The others ignore `FI_MR_DMABUF`, read the structure as an `iovec`, and report success.
pub(crate) fn takes_dma_buf(provider: &str, library_version: u32) -> bool {
    match core(provider) {
        "efa" | "verbs" => library_version >= DMA_BUF_API,
        "cxi" => library_version >= 0x2_0005,
        _ => false,
    }
}

/// Whether a put from GPU memory can make it call CUDA, which waits for the program's kernels.
pub(crate) fn may_call_cuda(provider: &str) -> bool {
    core(provider) != "verbs"
}

/// Whether it aborts the process on an error that it has no event queue for.
pub(crate) fn needs_event_queue(provider: &str) -> bool {
    provider == "efa"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn those(fact: fn(&str) -> bool) -> Vec<&'static str> {
        PREFERRED.into_iter().filter(|provider| fact(provider)).collect()
    }

    #[test]
    fn no_rdma_provider_is_asked_for_atomics() {
        assert_eq!(those(has_cpu_atomics), ["tcp;ofi_rxm", "sockets"]);
    }

    #[test]
    fn nothing_sleeps_on_a_descriptor_that_traffic_leaves_alone() {
        let others = those(|provider| !wakes_on_traffic(provider));
        assert_eq!(others, ["efa", "psm3", "opx", "sockets"]);
    }

    #[test]
    fn contexts_are_the_scarcer_of_endpoints_and_queues_on_hardware() {
        assert_eq!(contexts("cxi", [128, 32]), 32);
        assert_eq!(contexts("opx", [160, usize::MAX]), 160);
        assert_eq!(contexts("efa", [0, 0]), usize::MAX);
        assert_eq!(contexts("tcp;ofi_rxm", [32, 32]), usize::MAX);
    }
}
