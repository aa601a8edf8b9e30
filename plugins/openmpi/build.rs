//! Generates bindings from the installed Open MPI's internal headers.

use std::env;
use std::error::Error;
use std::path::PathBuf;

const HEADERS: &str = r#"
#include "opal_config.h"
#include "opal/constants.h"
#include "opal/mca/btl/btl.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/pmix/pmix.h"
#include "opal/runtime/opal_params.h"
#include "opal/util/output.h"
#include "opal/util/proc.h"
/* bindgen cannot evaluate a macro that holds a cast. */
static const opal_data_type_t BYTE_OBJECT = OPAL_BYTE_OBJECT;
static const opal_data_type_t TYPE_BOOL = OPAL_BOOL, TYPE_SIZE = OPAL_SIZE, TYPE_STRING = OPAL_STRING;
"#;

const ITEMS: &[&str] = &[
    "mca_btl_base_.*",
    "MCA_BTL_.*",
    "mca_base_component_var_register",
    "mca_base_var_get_value",
    "opal_(bitmap_set_bit|btl_base_framework|convertor_pack|cuda_support|output)",
    "opal_(pmix|pmix_pdata_t|proc_local_get|proc_t|process_info|uses_threads)",
    "OPAL_(SUCCESS|PMIX_GLOBAL|DATATYPE_FLAG_.*|.*_VERSION)",
    "BYTE_OBJECT|TYPE_(BOOL|SIZE|STRING)",
    "CONVERTOR_.*",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mpi = pkg_config::Config::new()
        .cargo_metadata(false)
        .range_version("4.1".."5")
        .probe("ompi")
        .map_err(|error| format!("Open MPI 4.1 is needed (Debian: libopenmpi-dev): {error}"))?;
    for folder in &mpi.link_paths {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    println!("cargo::rustc-link-lib=open-pal");
    // Open MPI unloads its components, and thread-local destructors may run later than that.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");

    bindgen::builder()
        .header_contents("btl.h", HEADERS)
        .clang_args(mpi.include_paths.iter().map(|folder| format!("-I{}", folder.display())))
        .allowlist_item(ITEMS.join("|"))
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new().rerun_on_header_files(false)))
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("opal.rs"))?;
    Ok(())
}
