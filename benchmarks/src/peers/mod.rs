//! bytelane against every other MPI transport, in one run.

mod distance;
mod library;
mod other_mpi;
mod plot;
mod standings;

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytelane_tests::{Btl, TwoHosts};

use self::library::Library;
use self::other_mpi::{OtherMpi, Transport};
use self::standings::{Entry, Standings};
use crate::bare::{self, Bare};
use crate::contender::{Conditions, Contender, OpenMpi};
use crate::figure::{self, Figure, Metric};
use crate::rounds::Rounds;

/// Keeps a round of three sweeps by six contenders to about half a minute.
const DEFAULT_TIME: Duration = Duration::from_millis(15);

/// Where the results go, besides the table.
#[derive(clap::Args)]
pub struct Files {
    /// With --peers: draw the figures, with a panel for each metric
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// With --peers: keep each contender's medians, ratios and quartiles
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
}

impl Files {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.plot.iter().chain(&self.csv)
    }
}

pub fn compare(
    figures: Option<Vec<Figure>>,
    conditions: Conditions,
    hosts: bool,
    rounds: u32,
    files: &Files,
) -> Result<(), String> {
    // Better to learn now than after the run.
    for path in files.paths() {
        File::options().create(true).append(true).open(path).map_err(cannot_write(path))?;
    }
    let figures = figures.unwrap_or_else(sweeps);
    let conditions = Conditions { time: conditions.time.or(Some(DEFAULT_TIME)), ..conditions };
    let (entries, contenders): (Vec<_>, Vec<_>) =
        field(conditions, hosts.then(TwoHosts::new).transpose()?).into_iter().unzip();

    // The bare limits take the last turn. They are those of one node, with CMA.
    let bare = (!hosts && !conditions.no_cma && !conditions.is_crowded()).then(Bare::new);
    let turns = contenders.len() + usize::from(bare.is_some());
    let measured = if hosts || conditions.is_crowded() {
        figures.clone()
    } else {
        distance::with_crossings(&figures)
    };
    let rounds = Rounds::run(turns, rounds, |turn| match &bare {
        Some(bare) if turn == contenders.len() => bare.measure_every_limit(),
        _ => contenders[turn].measure(&measured),
    })?;

    let standings =
        Standings { entries: &entries, figures: &figures, measured: &measured, rounds: &rounds };
    standings.print(conditions);
    if bare.is_some() {
        bare::print_limits(&rounds, contenders.len());
    }
    save(files.csv.as_deref(), || standings.to_csv())?;
    save(files.plot.as_deref(), || plot::draw(&standings, &caption(conditions, hosts)))
}

fn sweeps() -> Vec<Figure> {
    let sweep = |metric| figure::sweep().into_iter().map(move |size| Figure { metric, size });
    [Metric::Latency, Metric::Bandwidth, Metric::TwoWay].into_iter().flat_map(sweep).collect()
}

/// bytelane, then each peer that runs here.
fn field(conditions: Conditions, hosts: Option<TwoHosts>) -> Vec<(Entry, Box<dyn Contender>)> {
    let (own_btl, newer_btl) = if hosts.is_some() { (Btl::Tcp, "tcp") } else { (Btl::Vader, "sm") };
    let mut field: Vec<(_, Box<dyn Contender>)> = Vec::new();
    for btl in [Btl::Bytelane, own_btl] {
        let title = format!("Open MPI, {}", btl.name());
        let entry = Entry { name: btl.name().into(), title };
        field.push((entry, Box::new(OpenMpi::new(btl, conditions).across(hosts))));
    }

    let (open_mpi_5, mpich, mpich_5) =
        (Library::open_mpi_5(), Library::system_mpich(), Library::mpich_5());
    let ob1 = Transport::Ob1 { btl: newer_btl };
    let others = [
        (&*format!("{newer_btl}5"), &*format!("Open MPI 5, {newer_btl}"), &open_mpi_5, ob1),
        ("ucx", "Open MPI 5, UCX", &open_mpi_5, Transport::Ucx),
        ("mpich", "MPICH (Debian)", &mpich, Transport::Mpich),
        ("mpich5", "MPICH 5", &mpich_5, Transport::Mpich),
    ]
    .map(|(name, title, library, transport)| {
        let entry = Entry { name: name.into(), title: title.into() };
        let peer = |library| OtherMpi { name: name.into(), library, transport, conditions, hosts };
        (entry, library.clone().map(peer).and_then(OtherMpi::tried))
    });
    for (entry, peer) in others {
        match peer {
            Ok(peer) => field.push((entry, Box::new(peer))),
            Err(reason) => println!("SKIPPED {}: {reason}", entry.title),
        }
    }
    field
}

fn caption(conditions: Conditions, hosts: bool) -> String {
    let parts = [
        Some(if hosts { "Two hosts" } else { "One node" }),
        Some(if conditions.touch { "payloads written and read" } else { "payloads untouched" }),
        conditions.threads.then_some("MPI_THREAD_MULTIPLE"),
        conditions.no_cma.then_some("without CMA"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn save(
    path: Option<&Path>,
    contents: impl FnOnce() -> Result<String, Box<dyn Error>>,
) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    let contents = contents().map_err(cannot_write(path))?;
    fs::write(path, contents).map_err(cannot_write(path))
}

fn cannot_write<E: ToString>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("cannot write {}: {}", path.display(), error.to_string())
}
