//! Compiles `driver/` into a `libcuda.so.1`. Nothing is linked with it.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=driver");
    let sources = ["context", "control", "ipc", "memory", "open_mpi", "pointer", "stream"];
    let mut compiler = cc::Build::new().opt_level(2).warnings(true).get_compiler().to_command();
    compiler
        .args(["-std=gnu11", "-D_GNU_SOURCE", "-shared", "-pthread"])
        .args(["-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"])
        .args(sources.map(|name| format!("driver/{name}.c")))
        .args(["-o", &(std::env::var("OUT_DIR")? + "/libcuda.so.1")]);
    if !compiler.status()?.success() {
        return Err("the stand-in driver does not compile".into());
    }
    Ok(())
}
