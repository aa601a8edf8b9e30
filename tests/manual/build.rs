//! Lists the pages, so that a new one cannot be forgotten.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages = vec![PathBuf::from("README.md")];
    add_pages(Path::new("docs"), &mut pages)?;

    let mut modules = String::new();
    for page in pages {
        let name = page.display().to_string();
        let text = fs::read_to_string(Path::new("../..").join(&page))?;
        let mut fences = text.lines().filter_map(|line| line.trim().strip_prefix("```"));
        if let Some(fence) = fences.find(|it| hides_rust(it)) {
            return Err(format!("{name}: rustdoc skips ```{fence}; use rust or rust,no_run").into());
        }
        let module = name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "_");
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/../../", {name:?})"#);
        writeln!(modules, "#[doc = include_str!({path})] mod {module} {{}}")?;
    }
    Ok(fs::write(env::var("OUT_DIR")? + "/pages.rs", modules)?)
}

/// Paths start at the root of the repository.
fn add_pages(folder: &Path, pages: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(Path::new("../..").join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            add_pages(&path, pages)?;
        } else if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }
    Ok(())
}

fn hides_rust(fence: &str) -> bool {
    fence.split([',', ' ']).any(|word| ["ignore", "rs", "Rust"].contains(&word))
}
