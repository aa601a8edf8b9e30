//! Compares what the CUDA crate and the stand-in driver declare with NVIDIA's headers.
//! `scripts/test --all` runs this, since it downloads them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bytelane_tests::{find_or_skip, run_with_time_limit, work_dir, workspace_root};

/// NVIDIA's packages, each with the folder of its headers and the functions that those lack.
const RELEASES: [(&str, &str, &[&str]); 3] = [
    ("nvidia-cuda-runtime-cu11==11.8.89", "cuda_runtime", &["cuCtxGetId"]),
    ("nvidia-cuda-runtime-cu12==12.9.79", "cuda_runtime", &[]),
    ("nvidia-cuda-runtime==13.5.76", "cu13", &["cuCtxCreate_v2"]),
];

const SOURCES: [&str; 3] = ["cuda/src", "cuda/stand-in/src", "cuda/stand-in/driver"];

/// Two functions agree if their arguments have the same sizes, and so do what both point to.
const PRELUDE: &str = r#"
#include <cuda.h>
#include <stdint.h>
#include <type_traits>
#include "abi.h"

using c_char = char; using c_int = int; using c_uint = unsigned; using c_void = void;
using u8 = uint8_t; using u64 = uint64_t; using usize = size_t;

template <class T> constexpr size_t pointee = 0;
template <class T> requires (!std::is_void_v<T> && sizeof(T) > 0) constexpr size_t pointee<T *> = sizeof(T);
template <class A, class B> constexpr bool alike = sizeof(A) == sizeof(B) &&
    (!pointee<A> || !pointee<B> || pointee<A> == pointee<B>);
template <class... A, class... B> constexpr bool agree(CUresult (*)(A...), int (*)(B...))
{
    return (alike<A, B> && ...);
}
"#;

/// Returns the folder that has `cuda.h`, or `None` after skipping the test.
fn download(package: &str, folder: &str) -> Option<PathBuf> {
    let target = work_dir().join(package);
    let headers = target.join("nvidia").join(folder).join("include");
    if !headers.join("cuda.h").exists() {
        let mut pip = Command::new(find_or_skip("pip3", "python3-pip")?);
        pip.args(["install", "--quiet", "--no-deps", "--only-binary=:all:", package, "--target"]);
        pip.arg(target);
        run_with_time_limit(pip, Duration::from_secs(300)).assert_success();
    }
    Some(headers)
}

fn read_sources(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect()
}

/// From a line such as `NAME = 1, // CU_NAME`.
fn check_number(line: &str) -> Option<String> {
    let (code, name) = line.split_once("// CU")?;
    let value = code.rsplit_once('=')?.1.trim_matches(|it: char| !it.is_ascii_digit());
    Some(format!("static_assert(CU{name} == {value});"))
}

/// The aliases and the struct that the functions' declarations in Rust use.
fn translate_type(line: &str) -> Option<String> {
    if let Some(size) = line.strip_prefix("pub struct IpcHandle(pub [u8; ") {
        return Some(format!("struct IpcHandle {{ u8 bytes[{}]; }};", size.strip_suffix("]);")?));
    }
    let alias = line.strip_prefix("pub type ").filter(|alias| !alias.contains('<'))?;
    Some(format!("using {alias}"))
}

/// The name, and the arguments in C, of a line such as `cuInit(flags: c_uint);`.
fn rust_function(line: &str) -> Option<(&str, String)> {
    let (name, arguments) = line.strip_prefix("    ")?.strip_suffix(");")?.split_once('(')?;
    let types = arguments.split(", ").map(|argument| {
        let (_, rust) = argument.split_once(": ")?;
        Some(rust.rsplit(' ').next()?.to_owned() + &"*".repeat(rust.matches('*').count()))
    });
    Some((name, types.collect::<Option<Vec<_>>>()?.join(", ")))
}

fn c_function(line: &str) -> Option<(&str, String)> {
    let (name, arguments) =
        line.strip_prefix("enum result ")?.strip_suffix(')')?.split_once('(')?;
    Some((name, arguments.into()))
}

/// The header makes a macro of each name whose symbol is an outdated version.
fn check_function((name, arguments): (&str, String)) -> String {
    format!(
        "#ifdef {name}\n#error {name} is outdated\n#endif\n\
         static_assert(agree({name}, (int (*)({arguments}))nullptr));"
    )
}

#[test]
#[ignore = "downloads NVIDIA's headers"]
fn numbers_symbols_and_signatures_are_nvidias() {
    let sources = SOURCES.map(|folder| read_sources(&workspace_root().join(folder))).concat();
    let lines = || sources.iter().flat_map(|source| source.lines());
    let numbers = Vec::from_iter(lines().filter_map(check_number));
    let functions = lines().filter_map(|line| rust_function(line).or_else(|| c_function(line)));
    let functions = Vec::from_iter(functions.filter(|(name, _)| name.starts_with("cu")));
    assert!(numbers.len() >= 75 && functions.len() >= 75, "some declarations were not recognised");

    for (package, folder, lacking) in RELEASES {
        let Some(headers) = download(package, folder) else { return };
        let mut checks = vec![PRELUDE.to_owned()];
        checks.extend(lines().filter_map(translate_type).chain(numbers.clone()));
        let known = functions.iter().filter(|(name, _)| !lacking.contains(name));
        checks.extend(known.cloned().map(check_function));
        let file = headers.join("checks.cpp");
        fs::write(&file, checks.join("\n")).unwrap();

        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++20", "-fsyntax-only", "-I"]).arg(&headers).arg(file);
        compiler.arg("-I").arg(workspace_root().join("cuda/stand-in/driver"));
        run_with_time_limit(compiler, Duration::from_secs(60)).assert_success();
    }
}
