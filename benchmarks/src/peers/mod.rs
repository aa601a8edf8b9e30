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
    let conditions = Conditions { time: conditions.time.or(Some(DEFAULT_TIME)), ..conditions };
    let field = field(conditions, hosts.then(TwoHosts::new).transpose()?);
    race(field, &figures.unwrap_or_else(sweeps), (conditions, hosts), rounds, files)
}

/// bytelane, then each peer that runs here.
type Field = Vec<(Entry, Box<dyn Contender>)>;

pub fn race(
    field: Field,
    figures: &[Figure],
    (conditions, hosts): (Conditions, bool),
    rounds: u32,
    files: &Files,
) -> Result<(), String> {
    // Better to learn now than after the run.
    for path in files.paths() {
        File::options().create(true).append(true).open(path).map_err(cannot_write(path))?;
    }
    let (entries, contenders): (Vec<_>, Vec<_>) = field.into_iter().unzip();

    // The bare limits take the last turn. They are those of one node, with CMA.
    let bare = (!hosts && !conditions.no_cma && !conditions.is_crowded()).then(Bare::new);
    let turns = contenders.len() + usize::from(bare.is_some());
    let measured = if hosts || conditions.is_crowded() {
        figures.to_vec()
    } else {
        distance::with_crossings(figures)
    };
    let rounds = Rounds::run(turns, rounds, |turn| match &bare {
        Some(bare) if turn == contenders.len() => bare.measure_every_limit(),
        _ => contenders[turn].measure(&measured),
    })?;

    let standings = Standings { entries: &entries, figures, measured: &measured, rounds: &rounds };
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

fn field(conditions: Conditions, hosts: Option<TwoHosts>) -> Field {
    let (own_btl, newer_btl) = if hosts.is_some() { (Btl::Tcp, "tcp") } else { (Btl::Vader, "sm") };
    let mut field = Field::new();
    for btl in [Btl::Bytelane, own_btl] {
        field.push((Entry::of(btl), Box::new(OpenMpi::new(btl, conditions).across(hosts))));
    }
    let [mpich, mpich_5] = [Library::system_mpich(), Library::mpich_5()];
    let mpichs = [("mpich", "MPICH (Debian)", mpich), ("mpich5", "MPICH 5", mpich_5)]
        .map(|(name, title, library)| (Entry::new(name, title), library, Transport::Mpich));
    let others = open_mpi_5(Library::open_mpi_5(), newer_btl).into_iter().chain(mpichs);
    field.extend(others.filter_map(|other| enter(other, (conditions, hosts))));
    field
}

/// A program that was built for the system's Open MPI also runs on Open MPI 5, and not on MPICH.
pub fn field_of_rsmpi(ours: OpenMpi, program: &Path, conditions: Conditions) -> Field {
    let vader = OpenMpi::new(Btl::Vader, conditions).running(program.into());
    let mut field: Field = vec![
        (Entry::new("bytelane", "bytelane"), Box::new(ours)),
        (Entry::of(Btl::Vader), Box::new(vader)),
    ];
    let library = Library::open_mpi_5().map(|library| library.running(program));
    field.extend(
        open_mpi_5(library, "sm").into_iter().filter_map(|it| enter(it, (conditions, None))),
    );
    field
}

type Other = (Entry, Result<Library, String>, Transport);

fn open_mpi_5(library: Result<Library, String>, btl: &'static str) -> [Other; 2] {
    let on_btl = Entry::new(&format!("{btl}5"), &format!("Open MPI 5, {btl}"));
    [
        (on_btl, library.clone(), Transport::Ob1 { btl }),
        (Entry::new("ucx", "Open MPI 5, UCX"), library, Transport::Ucx),
    ]
}

/// Nothing if it does not run here.
fn enter(
    (entry, library, transport): Other,
    (conditions, hosts): (Conditions, Option<TwoHosts>),
) -> Option<(Entry, Box<dyn Contender>)> {
    let peer =
        |library| OtherMpi { name: entry.name.clone(), library, transport, conditions, hosts };
    let peer = library.map(peer).and_then(OtherMpi::tried);
    let peer = peer.inspect_err(|reason| println!("SKIPPED {}: {reason}", entry.title)).ok()?;
    Some((entry, Box::new(peer)))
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
