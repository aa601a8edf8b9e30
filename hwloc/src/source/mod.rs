//! The places that a topology comes from.

#[allow(unsafe_code)]
mod handle;
mod shared;
mod snapshot;
#[allow(unsafe_code)]
mod traps;
mod xml;

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::{env, fmt};

use self::handle::{Handle, Input};
use crate::file::{excerpt, read_text};
use crate::index_set::INDEX_LIMIT;
use crate::{Error, Result, Topology};

const FILE_LIMIT: u64 = 64 << 20;

/// The current key, and two older ones.
const XML_KEYS: [&CStr; 3] = [c"pmix.hwlocxml2", c"pmix.hwlocxml1", c"pmix.ltopo"];

static CURRENT: OnceLock<Result<Topology>> = OnceLock::new();

/// Where a [`Topology`] came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// An MPI library in this process had loaded it.
    MpiLibrary,
    /// The launcher's copy in shared memory.
    SharedMemory,
    /// The launcher's XML, under this PMIx key.
    LauncherXml(&'static CStr),
    /// hwloc looked at this node, in this process or in another rank of its job.
    Discovery,
    /// An XML file.
    File(PathBuf),
    /// XML from the program.
    Text,
    /// hwloc's short description of a regular machine.
    Synthetic(String),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MpiLibrary => write!(f, "the MPI library's copy"),
            Self::SharedMemory => write!(f, "the launcher's shared memory"),
            Self::LauncherXml(key) => write!(f, "the launcher's XML ({})", key.to_string_lossy()),
            Self::Discovery => write!(f, "discovery"),
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Text => write!(f, "XML text"),
            Self::Synthetic(description) => write!(f, "the description {}", excerpt(description)),
        }
    }
}

/// A topology, or why there is none.
type Attempt = std::result::Result<Topology, String>;

type Offer<'a> = (Source, &'a dyn Fn() -> Attempt);

impl Topology {
    /// This node, with the GPUs that this process may use. It is loaded once per process, by
    /// whichever of the `current` functions is called first.
    ///
    /// A file in `HWLOC_XMLFILE` or a description in `HWLOC_SYNTHETIC` overrides all other sources.
    /// Next comes a topology that was [lent](Self::lend).
    pub fn current() -> Result<&'static Self> {
        current(&[])
    }

    /// As [`current`](Self::current), but from the launcher's shared memory, else its XML, else
    /// discovery. `job_value` gives the value of a PMIx key, with numbers in decimal.
    pub fn current_from_launcher(
        job_value: impl Fn(&'static CStr) -> Option<String>,
    ) -> Result<&'static Self> {
        let value = |key| job_value(key).ok_or("none is offered");
        let shared = || {
            let number = |key| value(key)?.parse().map_err(|_| "its place is malformed");
            let file = value(c"pmix.hwlocfile")?;
            let (address, size) = (number(c"pmix.hwlocaddr")?, number(c"pmix.hwlocsize")?);
            let handle = handle::adopt(Path::new(&file), address, size)
                .map_err(|cause| format!("{file} cannot be mapped: {cause}"))?;
            Ok(snapshot::take(&handle, Source::SharedMemory))
        };
        let loaders = XML_KEYS.map(|key| move || load_xml(&value(key)?, Source::LauncherXml(key)));
        let mut offers: Vec<Offer<'_>> = vec![(Source::SharedMemory, &shared)];
        for (key, load) in XML_KEYS.into_iter().zip(&loaders) {
            offers.push((Source::LauncherXml(key), load));
        }
        current(&offers)
    }

    /// As [`current`](Self::current), for questions about CPUs alone. Devices are slow to discover, so
    /// they are left out unless the whole topology is there already.
    pub fn current_cpus() -> Result<&'static Self> {
        static CPUS: LazyLock<Result<Topology>> = LazyLock::new(|| {
            let at_hand = named_by_user().or_else(|| handle::copy_lent()?.ok().map(Ok));
            at_hand.unwrap_or_else(|| discover(Input::ThisNodesCpus))
        });
        CURRENT.get().unwrap_or_else(|| &CPUS).as_ref().map_err(Error::clone)
    }

    /// Loads what `lstopo --of xml` wrote, up to 64 MiB.
    pub fn from_file(path: &Path) -> Result<Self> {
        (read_text(path, FILE_LIMIT).map_err(|cause| cause.to_string()))
            .and_then(|text| load_xml(&text, Source::File(path.into())))
            .map_err(|cause| Error::Xml(format!("{}: {cause}", path.display())))
    }

    /// As [`from_file`](Self::from_file), for the file's text.
    pub fn from_xml(text: &str) -> Result<Self> {
        load_xml(text, Source::Text).map_err(|cause| Error::Xml(format!("this text: {cause}")))
    }

    /// Makes a machine without devices from a description such as `package:2 core:8 pu:2`.
    pub fn from_synthetic(description: &str) -> Result<Self> {
        let description = Vec::from_iter(description.split_whitespace()).join(" ");
        let handle = (synthetic_cpus(&description) <= u64::from(INDEX_LIMIT))
            .then(|| Handle::builder().from_synthetic(&description).ok()?.build().ok());
        let handle = handle.flatten().ok_or_else(|| {
            Error::Invalid(format!(
                "{} is no description of up to {INDEX_LIMIT} CPUs, such as \
                 \"package:2 numa:1 core:8 pu:2\"",
                excerpt(&description)
            ))
        })?;
        Ok(snapshot::take(&handle, Source::Synthetic(description)))
    }
}

/// The first of `offers` that serves, or else discovery.
fn current(offers: &[Offer<'_>]) -> Result<&'static Topology> {
    let load = || {
        let topology = match named_by_user() {
            Some(named) => named?,
            None => {
                let mut topology = first_that_serves(offers)?;
                topology.consult_nvidia_driver(Path::new("/"));
                topology.consult_kfd();
                topology
            }
        };
        Ok(topology.with_visibility(|name| env::var(name).ok()))
    };
    CURRENT.get_or_init(load).as_ref().map_err(Error::clone)
}

/// hwloc reads these variables too, but passes over a bad value in silence.
fn named_by_user() -> Option<Result<Topology>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let file = variable("HWLOC_XMLFILE").map(|path| Topology::from_file(Path::new(&path)));
    file.or_else(|| Some(Topology::from_synthetic(&variable("HWLOC_SYNTHETIC")?.to_string_lossy())))
}

fn first_that_serves(offers: &[Offer<'_>]) -> Result<Topology> {
    let mut notes = Vec::new();
    let lent = handle::copy_lent().map(|attempt| (&Source::MpiLibrary, attempt));
    for (source, attempt) in lent.into_iter().chain(offers.iter().map(|it| (&it.0, it.1()))) {
        let cause = match attempt {
            // The launcher may have left devices out to save time.
            Ok(topology) if topology.nics.is_empty() && topology.gpus.is_empty() && has_pci() => {
                "it lists no GPU or NIC".into()
            }
            Ok(topology) => return Ok(Topology { notes, ..topology }),
            Err(cause) => cause,
        };
        notes.push(format!("{source} did not serve: {cause}"));
    }
    Ok(Topology { notes, ..discover(Input::ThisNode)? })
}

fn has_pci() -> bool {
    Path::new("/sys/bus/pci/devices").read_dir().is_ok_and(|mut devices| devices.next().is_some())
}

fn discover(input: Input<'_>) -> Result<Topology> {
    let handle = shared::load(input).map_err(|cause| Error::Discovery(cause.to_string()))?;
    Ok(snapshot::take(&handle, Source::Discovery))
}

fn load_xml(text: &str, source: Source) -> Attempt {
    let is_this_node = matches!(source, Source::LauncherXml(_));
    let (text, format) = xml::normalize(text)?;
    let handle =
        handle::load(Input::Xml { text: &text, is_this_node }).map_err(|_| match format {
            ..3 => "hwloc rejects its objects, and says why with HWLOC_XML_VERBOSE=1".into(),
            _ => format!(
                "it is in XML format {format}, which is too new for the installed hwloc (a newer \
             lstopo gives the older format with `--export-xml-flags v2`)"
            ),
        })?;
    Ok(snapshot::take(&handle, source))
}

/// The product of a description's counts, which hwloc would take any time and memory to build.
fn synthetic_cpus(description: &str) -> u64 {
    let outside_brackets =
        description.split(['(', '[']).filter_map(|it| it.rsplit([')', ']']).next());
    let words = outside_brackets.flat_map(|part| part.split([' ', ':']));
    let counts = words.filter(|word| word.starts_with(|it: char| it.is_ascii_digit() || it == '-'));
    counts.map(|count| count.parse().unwrap_or(u64::MAX)).fold(1, u64::saturating_mul)
}
