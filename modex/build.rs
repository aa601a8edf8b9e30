//! Generates bindings from the system's PMIx headers. Nothing is linked.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "pmix")]
    bind_pmix()?;
    Ok(())
}

#[cfg(feature = "pmix")]
fn bind_pmix() -> Result<(), Box<dyn std::error::Error>> {
    let probe = pkg_config::Config::new().cargo_metadata(false).probe("pmix");
    let pmix = match probe {
        Ok(pmix) => pmix,
        Err(cause) => {
            eprintln!("{cause}");
            return Err("PMIx's headers were not found: install them (Debian: libpmix-dev), \
                set PKG_CONFIG_PATH, or build without the `pmix` feature"
                .into());
        }
    };
    let library_dir = pkg_config::get_variable("pmix", "libdir")?;
    println!("cargo::rustc-env=PMIX_LIBRARY_DIR={library_dir}");

    let includes = pmix.include_paths.iter();
    bindgen::builder()
        .header_contents("bindings.h", "#include <pmix.h>")
        .clang_args(includes.map(|dir| format!("-I{}", dir.display())))
        .allowlist_function("PMIx_(Init|Finalize|Abort|Put|Commit|Fence_nb|Get_nb|Error_string)")
        .allowlist_function("PMIx_Register_event_handler")
        .allowlist_var("PMIX_.*")
        .dynamic_library_name("Library")
        .dynamic_link_require_all(true)
        .derive_default(true)
        .generate_cstr(true)
        .generate_comments(false)
        .wrap_unsafe_ops(true)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(std::env::var("OUT_DIR")? + "/pmix.rs")?;
    Ok(())
}
