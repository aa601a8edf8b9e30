//! LAMMPS, and the parts of hpcc that spend their time on communication.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::comparison::Quartiles;
use crate::contender::{Contender, OpenMpi};
use crate::rounds::Rounds;

/// Each part's name, its key in hpcc's summary, and a unit with the factor that leads to it.
const PARTS: [(&str, &str, &str, f64); 3] = [
    ("PTRANS", "PTRANS_GBs", "GB/s", 1.0),
    ("MPIFFT", "MPIFFT_Gflops", "Gflop/s", 1.0),
    ("MPIRandomAccess", "MPIRandomAccess_GUPs", "MUP/s", 1e3),
];

pub fn compare(subject: &OpenMpi, baseline: &OpenMpi, pairs: u32) -> Result<(), String> {
    let hpcc = which::which("hpcc").map_err(|_| "hpcc is missing; install it")?;
    let lammps = which::which("lmp").map_err(|_| "lmp is missing; install lammps")?;
    let rounds = Rounds::run(2, pairs, |index| {
        let mpi = [subject, baseline][index];
        Ok([run_hpcc(mpi, &hpcc)?, vec![run_lammps(mpi, &lammps)?]].concat())
    })?;

    let (subject, baseline) = (subject.name(), baseline.name());
    println!("application         unit    {subject:>10} {baseline:>10}   ratio  quartiles");
    let figures = PARTS.iter().map(|&(name, _, unit, _)| (name, unit)).chain([("LAMMPS", "s")]);
    for (index, (name, unit)) in figures.enumerate() {
        let [ours, theirs] = [0, 1].map(|contender| rounds.quartiles(contender, index).median);
        let Quartiles { lower, median, upper } = Quartiles::of_ratios(&rounds.pairs(1, index));
        println!(
            "{name:19} {unit:7} {ours:10.3} {theirs:10.3} {median:7.3}  {lower:.2}-{upper:.2}"
        );
    }
    Ok(())
}

fn folder_with(file: &str, text: &str) -> Result<TempDir, String> {
    let unwritable = |error| format!("cannot write in the temporary folder: {error}");
    let folder = tempfile::tempdir().map_err(unwritable)?;
    fs::write(folder.path().join(file), text).map_err(unwritable)?;
    Ok(folder)
}

/// The seconds that its time steps take.
fn run_lammps(mpi: &OpenMpi, lammps: &Path) -> Result<f64, String> {
    let folder = folder_with("input", include_str!("../liquid.lmp"))?;
    let outcome = mpi.job(lammps).args(["-in", "input"]).working_dir(folder.path()).run();
    let rest = outcome.stdout.split_once("Loop time of ").filter(|_| outcome.succeeded());
    let seconds = rest.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    seconds.ok_or_else(|| format!("LAMMPS failed on {}:\n{outcome}", mpi.name()))
}

fn run_hpcc(mpi: &OpenMpi, hpcc: &Path) -> Result<Vec<f64>, String> {
    let folder = folder_with("hpccinf.txt", include_str!("../hpccinf.txt"))?;
    let outcome = mpi.job(hpcc).working_dir(folder.path()).run();
    let report = fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap_or_default();
    let values = read_summary(&report).filter(|_| outcome.succeeded());
    values.ok_or_else(|| format!("hpcc failed on {}:\n{outcome}\n{report}", mpi.name()))
}

/// Gives nothing unless hpcc's own checks passed.
fn read_summary(report: &str) -> Option<Vec<f64>> {
    let value = |key: &str| -> Option<f64> {
        report.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?.parse().ok()
    };
    value("Success").filter(|&success| success == 1.0)?;
    PARTS.iter().map(|&(_, key, _, factor)| Some(value(key)? * factor)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_successful_run_has_figures() {
        let figures = "MPIRandomAccess_GUPs=0.5\nPTRANS_GBs=2\nMPIFFT_Gflops=3\n";
        assert_eq!(read_summary(&format!("Success=1\n{figures}")), Some(vec![2.0, 3.0, 500.0]));
        assert_eq!(read_summary(&format!("Success=0\n{figures}")), None);
    }
}
