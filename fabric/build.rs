//! Generates bindings from the system's libfabric headers. Nothing is linked.

use bindgen::callbacks::{IntKind, ParseCallbacks};

const HEADER: &str = "
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_rma.h>

/* Later headers move this field into an anonymous union, which changes its name in Rust. */
enum { DATA_PROGRESS_OFFSET = offsetof(struct fi_domain_attr, data_progress) };
";

/// Flags are 64 bits wide, but bindgen would size each by its value.
#[derive(Debug)]
struct WideFlags;

impl ParseCallbacks for WideFlags {
    fn int_macro(&self, _name: &str, value: i64) -> Option<IntKind> {
        (value >= 0).then_some(IntKind::U64)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let probe =
        pkg_config::Config::new().cargo_metadata(false).atleast_version("1.17").probe("libfabric");
    let libfabric = probe.map_err(|cause| {
        eprintln!("{cause}");
        "the headers of libfabric 1.17 or later were not found: install them \
         (Debian: libfabric-dev; conda-forge: libfabric=1.22) or set PKG_CONFIG_PATH"
    })?;
    let library_dir = pkg_config::get_variable("libfabric", "libdir")?;
    println!("cargo::rustc-env=FABRIC_LIBRARY_DIR={library_dir}");

    bindgen::builder()
        .header_contents("bindings.h", HEADER)
        .clang_args(libfabric.include_paths.iter().map(|dir| format!("-I{}", dir.display())))
        .allowlist_type("fid?_.*")
        .allowlist_var("FI_.*|DATA_PROGRESS_OFFSET")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(WideFlags))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(std::env::var("OUT_DIR")? + "/fabric.rs")?;
    Ok(())
}
