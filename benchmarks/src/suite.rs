//! Other people's benchmarks, which confirm the figures of `mpi_bench.c`.

use std::fs;
use std::path::{self, Path, PathBuf};

use crate::comparison::{self, Comparison};
use crate::contender::{Contender, OpenMpi};
use crate::figure::{Figure, Metric};
use crate::size::{KIB, MIB};

/// How many messages the OSU benchmarks keep in flight.
const OSU_WINDOW: u64 = 64;

pub enum Suite {
    /// The program. It reports the best of three trials, and streams by blocking calls.
    NetPipe(PathBuf),
    /// The folder of the programs.
    Osu(PathBuf),
}

impl Suite {
    /// The one that the options name, if any, provided that it can measure `figures`.
    pub fn chosen(
        netpipe: bool,
        osu: Option<&Path>,
        figures: &[Figure],
    ) -> Result<Option<Self>, String> {
        if (netpipe || osu.is_some()) && figures.iter().any(|figure| figure.metric.is_pattern()) {
            Err("--netpipe and --osu have no application patterns; leave those out".into())
        } else if let Some(folder) = osu {
            let mut programs = figures.iter().map(|figure| folder.join(osu_program(figure.metric)));
            if let Some(missing) = programs.find(|program| !program.is_file()) {
                let remedy = "give the folder that has those OSU programs, built for Open MPI";
                return Err(format!("{} is missing; {remedy}", missing.display()));
            }
            Ok(Some(Self::Osu(path::absolute(folder).map_err(|error| error.to_string())?)))
        } else if !netpipe {
            Ok(None)
        } else if figures.iter().any(|it| it.metric == Metric::TwoWay || it.metric.is_collective())
        {
            Err("--netpipe measures latency, bandwidth and rate; --osu has the others".into())
        } else {
            let program = which::which("NPopenmpi");
            let program = program.map_err(|_| "NPopenmpi is missing; install netpipe-openmpi")?;
            Ok(Some(Self::NetPipe(program)))
        }
    }

    pub fn compare(
        &self,
        subject: &OpenMpi,
        baseline: &OpenMpi,
        figures: &[Figure],
        pairs: u32,
    ) -> Result<Vec<Comparison>, String> {
        let [subject, baseline] = [subject, baseline].map(|mpi| Entrant { suite: self, mpi });
        // Each figure takes a job of its own, so this keeps the runs of a pair next to each other.
        let compare = |&figure| comparison::compare(&subject, &baseline, &[figure], pairs);
        let comparisons: Result<Vec<_>, _> = figures.iter().map(compare).collect();
        Ok(comparisons?.into_iter().flatten().collect())
    }
}

struct Entrant<'a> {
    suite: &'a Suite,
    mpi: &'a OpenMpi,
}

impl Contender for Entrant<'_> {
    fn name(&self) -> &str {
        self.mpi.name()
    }

    fn measure(&self, figures: &[Figure]) -> Result<Vec<f64>, String> {
        let measure = |&figure| match self.suite {
            Suite::NetPipe(program) => netpipe(self.mpi, program, figure),
            Suite::Osu(folder) => osu(self.mpi, folder, figure),
        };
        figures.iter().map(measure).collect()
    }
}

/// Enough to fill some tens of milliseconds.
fn messages(figure: Figure) -> u64 {
    (128 * MIB / (figure.size.0 + 2 * KIB)).max(8)
}

fn netpipe(mpi: &OpenMpi, program: &Path, figure: Figure) -> Result<f64, String> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let size = figure.size.0.to_string();
    let outcome = mpi
        .job(program)
        .working_dir(folder.path())
        .args(["-l", &size, "-u", &size, "-p", "0", "-n", &messages(figure).to_string()])
        .args((figure.metric != Metric::Latency).then_some("-s"))
        .run();
    let table = fs::read_to_string(folder.path().join("np.out")).unwrap_or_default();
    let value = read_netpipe(&table, figure).filter(|_| outcome.succeeded());
    value.ok_or_else(|| format!("NetPIPE gave no {figure}:\n{outcome}"))
}

/// The column of seconds has too few digits, so this reads that of 2^20 bits per second.
fn read_netpipe(table: &str, figure: Figure) -> Option<f64> {
    let bytes_per_second = read_row(table, figure, 1)? * MIB as f64 / 8.0;
    let messages_per_second = bytes_per_second / figure.size.0 as f64;
    Some(match figure.metric {
        Metric::Latency => 1e6 / messages_per_second,
        Metric::Rate => messages_per_second / 1e6,
        _ => bytes_per_second / 1e9,
    })
}

fn osu_program(metric: Metric) -> &'static str {
    match metric {
        Metric::Latency => "osu_latency",
        Metric::TwoWay => "osu_bibw",
        Metric::Rate => "osu_mbw_mr",
        Metric::Barrier => "osu_barrier",
        Metric::AllReduce => "osu_allreduce",
        Metric::Broadcast => "osu_bcast",
        Metric::AllGather => "osu_allgather",
        Metric::AllToAll => "osu_alltoall",
        Metric::Reduce => "osu_reduce",
        Metric::ReduceScatter => "osu_reduce_scatter",
        Metric::Scan => "osu_scan",
        _ => "osu_bw",
    }
}

fn osu(mpi: &OpenMpi, folder: &Path, figure: Figure) -> Result<f64, String> {
    let windows = (4 * messages(figure)).div_ceil(OSU_WINDOW);
    let (iterations, column, scale) = match figure.metric {
        Metric::Latency => (messages(figure), 1, 1.0),
        Metric::Rate => (windows, 2, 1e-6),
        metric if metric.is_collective() => (messages(figure).div_ceil(16), 1, 1.0),
        _ => (windows, 1, 1e-3),
    };
    let has_sizes = figure.metric != Metric::Barrier;
    let sizes = has_sizes.then(|| ["-m".into(), format!("{0}:{0}", figure.size.0)]);
    let outcome = mpi
        .job(&folder.join(osu_program(figure.metric)))
        .args(sizes.into_iter().flatten())
        .args(["-i", &iterations.to_string(), "-x", &iterations.div_ceil(4).to_string()])
        .run();
    let value = match has_sizes {
        true => read_row(&outcome.stdout, figure, column),
        false => outcome.stdout.split_whitespace().last().and_then(|time| time.parse().ok()),
    };
    let value = value.filter(|_| outcome.succeeded());
    value.map(|value| value * scale).ok_or_else(|| format!("OSU gave no {figure}:\n{outcome}"))
}

/// Finds the row that starts with the figure's size.
fn read_row(table: &str, figure: Figure, column: usize) -> Option<f64> {
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let size = figure.size.0.to_string();
    rows.find(|row| row.first() == Some(&size.as_str()))?.get(column)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn netpipes_megabits_are_binary() {
        let table = "       8 244.140625   0.00000025\n";
        let read = |metric, bytes| read_netpipe(table, Figure::new(metric, bytes));
        assert_eq!(read(Metric::Latency, 8), Some(0.25));
        assert_eq!(read(Metric::Rate, 8), Some(4.0));
        assert_eq!(read(Metric::Latency, 16), None);
    }
}
