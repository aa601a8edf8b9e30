//! Builds the stand-in library, and runs a test again in a process that loads it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, mem};

use crate::rerun::{Child, this_test_again};
use crate::time_limit::limited;

const RULES: &str = "STRICT_PROVIDER";

/// The path of the real library. Set it to test another than the system's.
const REAL_LIBRARY: &str = "STRICT_PROVIDER_WRAPS";

/// Slingshot's service 5 and network 7, for the provider's device.
const SITE: [(&str, &str); 3] =
    [("SLINGSHOT_DEVICES", "cxi0"), ("SLINGSHOT_SVC_IDS", "5"), ("SLINGSHOT_VNIS", "7")];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/strict_provider/shim");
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
            .arg("options.c")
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

/// Runs `body` on a provider with these rules. It must succeed.
pub fn obeying(rules: &str, body: impl FnOnce() + Send + 'static) {
    run(rules, body, |succeeded, errors| assert!(succeeded, "{errors}"));
}

/// The provider must end `body` with this complaint.
pub fn caught(rules: &str, complaint: &str, body: impl FnOnce() + Send + 'static) {
    let line = format!("strict provider: {complaint}");
    run(rules, body, |succeeded, errors| assert!(!succeeded && errors.contains(&line), "{errors}"));
}

fn run(rules: &str, body: impl FnOnce() + Send + 'static, judge: impl FnOnce(bool, &str)) {
    if let Ok(in_force) = env::var(RULES) {
        // A test may try several sets of rules, each in a process of its own.
        if in_force == rules {
            limited(body);
        }
        return;
    }
    let real = env::var(REAL_LIBRARY)
        .unwrap_or_else(|_| about_libfabric("--variable=libdir") + "/libfabric.so.1");
    let search_path = env::var_os("LD_LIBRARY_PATH");
    let search_path = search_path.iter().flat_map(env::split_paths);
    let search_path = env::join_paths([FOLDER.clone()].into_iter().chain(search_path)).unwrap();
    let mut command = this_test_again();
    command.env(RULES, rules).env(REAL_LIBRARY, real).env("LD_LIBRARY_PATH", search_path);
    let mut child = Child(command.envs(SITE).stderr(Stdio::piped()).spawn().unwrap());
    let mut errors = format!("under the rules `{rules}`:\n");
    child.0.stderr.take().unwrap().read_to_string(&mut errors).unwrap();
    judge(child.0.wait().unwrap().success(), &errors);
}

/// How many registrations this process has asked the provider for.
pub fn registrations() -> usize {
    // SAFETY: both names are terminated, and the function has this type.
    unsafe {
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW);
        let function = libc::dlsym(library, c"strict_registrations".as_ptr());
        assert!(!function.is_null(), "the stand-in is not loaded");
        mem::transmute::<*mut libc::c_void, extern "C" fn() -> usize>(function)()
    }
}
