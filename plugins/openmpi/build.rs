//! Generates bindings from the installed Open MPI's internal headers. If it has none, they come
//! from the tree that `OPEN_MPI_SOURCE` names, which `scripts/install` checks and sets.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ITEMS: &[&str] = &[
    "mca_btl_base_.*",
    "MCA_BTL_.*",
    "mca_base_(component_)?var_register",
    "mca_base_var_get_value",
    "mca_installdirs_config_component",
    "opal_(bitmap_set_bit|btl_base_framework|convertor_pack|cuda_support|output)",
    "opal_(proc_local_get|proc_t|process_info|uses_threads|(proc|datatype)_t_class)",
    "OPAL_(SUCCESS|DATATYPE_FLAG_.*|.*_VERSION)",
    "CONVERTOR_.*",
    // The PML
    "mca_pml_base_(component_t|module_t|pml|pml_check_selected)",
    "mca_pml_base_bsend_request_(alloc_buf|free)|mca_bml_base_init|mca_base_var_find",
    "ompi_(communicator|group|message|proc|request)_t(_class)?|ompi_wait_sync_t",
    "ompi_(request|message)_f_to_c_table|ompi_request_(empty|functions|null)|ompi_message_null",
    "ompi_group_translate_ranks|ompi_mpi_abort|PMPI_Finalized|OMPI_GROUP_DENSE",
    "MPI_(ANY_SOURCE|ANY_TAG|ERR_BUFFER|ERR_NO_MEM|ERR_OTHER|ERR_REQUEST|ERR_TRUNCATE|UNDEFINED)",
    "opal_convertor_(create|prepare_for_send|prepare_for_recv|unpack)|opal_local_arch",
    "opal_pointer_array_(add|set_item)|opal_progress(_register_lp|_yield_when_idle)?",
    "dt_elem_desc",
    // The coll component
    "mca_coll_base_(component_t|module_t|module_t_class|comm_coll_t)|OMPI_COMM_(INTER|NAMEISSET)",
    "ompi_op_(t|t_class|ddt_map)|OMPI_OP_FLAGS_(INTRINSIC|COMMUTE)|ompi_datatype_t(_class)?",
    // Open MPI 4.1
    "opal_pmix|opal_pmix_pdata_t|OPAL_PMIX_GLOBAL|TYPE_(BOOL|BYTES|SIZE|STRING|U32)",
    // Open MPI 5
    "opal_accelerator|opal_accelerator_base_selected_component|opal_pmix_convert_jobid",
    "OMPI_COMM_GLOBAL_INDEX",
    "MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID",
    "PMIx_(Put|Get|Publish|Lookup)|PMIX_(GLOBAL|BOOL|BYTE_OBJECT|SIZE|STRING|UINT32)",
];

struct OpenMpi {
    includes: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
}

impl OpenMpi {
    /// The wrapper comes first, since it is what loading a module puts on the path.
    fn find() -> Result<Self> {
        Self::ask_wrapper().or_else(Self::ask_pkg_config).ok_or_else(|| {
            "Open MPI was not found: install it (Debian: libopenmpi-dev), or set MPICC to its mpicc"
                .into()
        })
    }

    fn ask_wrapper() -> Option<Self> {
        let mpicc = variable("MPICC").unwrap_or_else(|| "mpicc".into());
        let folders = |question| {
            let answer = Command::new(&mpicc).arg(question).output().ok()?;
            let folders = String::from_utf8(answer.stdout).ok().filter(|_| answer.status.success());
            Some(folders?.split_whitespace().map(PathBuf::from).collect())
        };
        Some(Self {
            includes: folders("--showme:incdirs")?,
            libraries: folders("--showme:libdirs")?,
        })
    }

    fn ask_pkg_config() -> Option<Self> {
        let found = pkg_config::Config::new().cargo_metadata(false).probe("ompi").ok()?;
        Some(Self { includes: found.include_paths, libraries: found.link_paths })
    }

    /// The folder that has this header. A wrapper does not name the system's own.
    fn folder_of(&self, header: &str) -> Option<PathBuf> {
        let named = self.includes.iter().map(PathBuf::as_path);
        let folders = named.chain(self.includes.is_empty().then_some(Path::new("/usr/include")));
        let mut folders = folders.flat_map(|folder| [folder.into(), folder.join("openmpi")]);
        folders.find(|folder: &PathBuf| folder.join(header).is_file())
    }

    fn version(&self) -> Result<String> {
        let folder = self.folder_of("mpi.h");
        let header = folder.ok_or("Open MPI has no mpi.h (Debian: libopenmpi-dev)")?.join("mpi.h");
        println!("cargo::rerun-if-changed={}", header.display());
        let header = fs::read_to_string(header)?;
        let parts = ["MAJOR", "MINOR", "RELEASE"].map(|part| {
            let definition = format!("#define OMPI_{part}_VERSION ");
            header.lines().find_map(|line| line.strip_prefix(&definition)).unwrap_or("?")
        });
        Ok(parts.join("."))
    }

    fn internal_headers(&self, version: &str) -> Result<Vec<String>> {
        if let Some(source) = variable("OPEN_MPI_SOURCE") {
            let debug = variable("OPEN_MPI_DEBUG").unwrap_or_else(|| "0".into());
            let includes = [
                format!("-I{source}"),
                format!("-I{source}/opal/include"),
                format!("-I{source}/ompi/include"),
                format!("-I{source}/orte/include"),
            ];
            return Ok([format!("-DOPAL_ENABLE_DEBUG={debug}")]
                .into_iter()
                .chain(includes)
                .collect());
        }
        let folder = self.folder_of("opal_config.h").ok_or(format!(
            "this Open MPI has no internal headers: get openmpi-{version}.tar.bz2 from \
             open-mpi.org, and name it to scripts/install --open-mpi-source"
        ))?;
        Ok(vec![format!("-I{}", folder.display())])
    }
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn generate() -> Result<()> {
    let mpi = OpenMpi::find()?;
    let version = mpi.version()?;
    let major = match version.rsplit_once('.') {
        Some(("4.1", _)) => 4,
        Some(("5.0", _)) => 5,
        _ => return Err(format!("this is Open MPI {version}; set MPICC to 4.1's or 5.0's").into()),
    };
    println!("cargo::rustc-check-cfg=cfg(open_mpi, values(\"4\", \"5\"))");
    println!("cargo::rustc-cfg=open_mpi=\"{major}\"");

    for folder in &mpi.libraries {
        println!("cargo::rustc-link-search=native={}", folder.display());
    }
    // PMIx comes with it, and so is the copy that Open MPI uses.
    println!("cargo::rustc-link-lib=open-pal");
    println!("cargo::rustc-link-lib=mpi");
    // Open MPI unloads its components, and thread-local destructors may run later than that.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");

    // Its headers include theirs, which lie beside mpi.h if it brought its own copies.
    let probe = |name| pkg_config::Config::new().cargo_metadata(false).probe(name);
    let others = ["pmix", "hwloc"].into_iter().flat_map(probe).flat_map(|it| it.include_paths);
    let includes = mpi.includes.iter().cloned().chain(others);
    bindgen::builder()
        .header("bindings.h")
        .clang_args(mpi.internal_headers(&version)?)
        .clang_args(includes.map(|folder| format!("-I{}", folder.display())))
        // Inline functions, which are not bound, may call what a stand-in header leaves out.
        .clang_args(["-idirafter", "stand-ins", "-Wno-everything"])
        .allowlist_item(ITEMS.join("|"))
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("opal.rs"))?;
    Ok(())
}

fn main() -> ExitCode {
    generate()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
