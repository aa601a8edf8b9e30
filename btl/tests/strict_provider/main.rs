//! The fabric on a stand-in provider that makes the demands of RDMA hardware; see `shim/strict.h`.

#[path = "../common/ranks.rs"]
mod ranks;

mod conformance;
mod default_stream;
mod efa_options;
mod gpu_direct;
mod library;
mod quirks;
mod registration;
mod shim;
mod violations;

const NETWORK: ranks::Changes<'_> = &[("shared_memory", "off"), ("interfaces", "lo")];

const MIB: usize = 1 << 20;

// Each has its namesake's modes, with tighter limits. `opx` has no descriptor to sleep on.
const EFA: &str = "efa context2 local virt_addr allocated prov_key key_size=4 inject_size=0";
const CXI: &str = "cxi endpoint allocated key_size=4 max_msg_size=100000";
const OPX: &str = "opx context2 completion inject_size=16";
const VERBS: &str = "verbs;ofi_rxm local virt_addr allocated prov_key key_size=4 again=3";
