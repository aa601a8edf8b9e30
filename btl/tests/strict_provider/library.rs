//! Builds the stand-in library. The NCCL plugin's tests share this file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs};

const RULES: &str = "STRICT_PROVIDER";

/// The path of the real library. Set it to test another than the system's.
const REAL_LIBRARY: &str = "STRICT_PROVIDER_WRAPS";

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let mut sources = sources.map(|root| root.join("btl/tests/strict_provider/shim"));
    let sources = sources.find(|folder| folder.exists()).unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("strict_provider");
    fs::create_dir_all(&folder).unwrap();
    // Another run may have the old library loaded, so it is replaced in one step.
    let unfinished = folder.join(process::id().to_string());
    output_of(
        Command::new("cc")
            .current_dir(sources)
            .args(["-std=gnu2x", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wextra", "-Werror"])
            .args(about_libfabric("--cflags").split_whitespace())
            .args(["library.c", "objects.c", "operations.c", "posts.c", "regions.c"])
            .args(["cache.c", "nics.c", "options.c"])
            .args(["-shared", "-fPIC", "-pthread", "-ldl", "-Wl,--version-script=exports.map"])
            .args(["-Wl,-soname=libfabric.so.1", "-o"])
            .arg(&unfinished),
    );
    fs::rename(unfinished, folder.join("libfabric.so.1")).unwrap();
    folder
});

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn about_libfabric(question: &str) -> String {
    output_of(Command::new("pkg-config").args([question, "libfabric"]))
}

/// Those that make a process load it, with these rules.
pub fn variables(rules: &str) -> Vec<(&'static str, OsString)> {
    // A process that has them launches nothing, and need not build the library again.
    if env::var_os(RULES).is_some() {
        return Vec::new();
    }
    let real = env::var(REAL_LIBRARY)
        .unwrap_or_else(|_| about_libfabric("--variable=libdir") + "/libfabric.so.1");
    let search_path = env::var_os("LD_LIBRARY_PATH");
    let search_path = search_path.iter().flat_map(env::split_paths);
    let search_path = env::join_paths([FOLDER.clone()].into_iter().chain(search_path)).unwrap();
    vec![(RULES, rules.into()), (REAL_LIBRARY, real.into()), ("LD_LIBRARY_PATH", search_path)]
}
