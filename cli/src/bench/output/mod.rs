//! Shows rows as they come, in the form that the user chose.

mod plot;
mod table;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::memory::Memory;
use super::options::Plan;
use super::row::Row;

pub struct Output<'a> {
    plan: &'a Plan,
    ranks: u32,
    rows: Vec<Row>,
    /// Draws itself only on a terminal.
    progress: ProgressBar,
}

impl<'a> Output<'a> {
    pub fn start(plan: &'a Plan, ranks: u32) -> Result<Self> {
        if let Some(path) = &plan.options.svg {
            check_writable(path).with_context(|| cannot_write(path))?;
        }
        let progress = match plan.sizes.len() {
            1 => ProgressBar::hidden(),
            sizes => ProgressBar::new(sizes as u64),
        };
        let style = ProgressStyle::with_template("{bar:40} {pos} of {len} sizes")?;
        let progress = progress.with_style(style).with_finish(ProgressFinish::AndClear);
        progress.tick();
        Ok(Self { plan, ranks, rows: Vec::new(), progress })
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        let (options, is_first) = (&self.plan.options, self.rows.is_empty());
        let text = if options.json {
            Vec::new()
        } else if options.csv {
            let mut csv = csv::WriterBuilder::new().has_headers(is_first).from_writer(Vec::new());
            csv.serialize(row)?;
            csv.into_inner()?
        } else if is_first {
            (table::heading(&self.title(), row.unit) + &table::line(&row)).into()
        } else {
            table::line(&row).into()
        };
        self.progress.suspend(|| io::stdout().write_all(&text))?;
        self.progress.inc(1);
        self.rows.push(row);
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.progress.finish_and_clear();
        let (options, measured, planned) =
            (&self.plan.options, self.rows.len(), self.plan.sizes.len());
        ensure!(
            measured == planned,
            "the job reported {measured} of {planned} sizes; check that MPIRUN is Open MPI's \
             mpirun, and that no setting redirects or tags its output"
        );
        if let Some(path) = &options.svg {
            let svg = plot::draw(&self.title(), options.benchmark.unit(), &self.rows)?;
            fs::write(path, svg).with_context(|| cannot_write(path))?;
        }
        if options.json {
            let document = json!({
                "benchmark": options.benchmark.to_string(),
                "pairs": self.ranks / 2,
                "ranks": self.ranks,
                "threads": options.threads,
                "one_process": options.one_process,
                "memory": options.memory,
                "payload": self.plan.handling,
                "results": self.rows,
            });
            writeln!(io::stdout(), "{document:#}")?;
        }
        Ok(())
    }

    fn title(&self) -> String {
        let options = &self.plan.options;
        let who = match (options.one_process, options.threads) {
            (true, threads) => format!("{} threads of one process", 2 * threads),
            (false, 1) => format!("{} ranks", self.ranks),
            (false, threads) => format!("{} ranks of {threads} threads", self.ranks),
        };
        let memory = if options.memory == Memory::Cuda { ", CUDA memory" } else { "" };
        format!("bytelane {}: {who}{memory}, payload {}", options.benchmark, self.plan.handling)
    }
}

/// Finds a bad path before the sweep, and leaves the file as it was in case the sweep fails.
fn check_writable(path: &Path) -> io::Result<()> {
    match File::create_new(path) {
        Ok(_) => fs::remove_file(path),
        Err(_) => File::options().append(true).create(true).open(path).map(drop),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("give --svg a file that can be written, not {}", path.display())
}
