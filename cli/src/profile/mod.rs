//! `bytelane profile`, and the file of `bytelane run --profile`.

mod advice;
mod blame;
mod charts;
mod page;
mod summary;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytelane_status::{Profile, Ranks};
use tempfile::NamedTempFile;

use self::summary::Summary;

#[derive(clap::Args)]
pub struct Options {
    /// The folder that BYTELANE_PROFILE named
    folder: PathBuf,
    /// The file to write, which ends in .html or .json
    #[arg(long, short)]
    output: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let output = Output::new(&options.output)?;
    let ranks = read(&options.folder)?;
    ensure!(
        !ranks.is_empty(),
        "{:?} has no rank's profile; run a job with BYTELANE_PROFILE set to it",
        options.folder
    );
    output.write(ranks).map(drop)
}

/// A file that a profile can be written to.
pub struct Output {
    pub path: PathBuf,
    is_page: bool,
}

impl Output {
    pub fn new(path: &Path) -> Result<Self> {
        let is_page = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("html" | "htm") => true,
            Some("json") => false,
            _ => bail!("the profile {path:?} is of no known kind; end its name in .html or .json"),
        };
        ensure!(!path.is_dir(), "the profile {path:?} is a folder; name a file");
        let output = Self { path: std::path::absolute(path)?, is_page };
        output.draft().map(|_| output)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().expect("an absolute file has one")
    }

    /// An earlier profile stays whole until the draft replaces it.
    fn draft(&self) -> Result<NamedTempFile> {
        let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let draft = tempfile::Builder::new().permissions(usual).tempfile_in(self.folder());
        draft.with_context(|| {
            format!(
                "cannot write the profile {:?}; choose a folder that exists and is yours",
                self.path
            )
        })
    }

    /// Returns the ranks that have left no profile.
    pub fn write(&self, ranks: Vec<Profile>) -> Result<Ranks> {
        let summary = Summary::of(&ranks);
        let text = if self.is_page {
            page::render(&summary)
        } else {
            serde_json::to_string_pretty(&summary)? + "\n"
        };
        let draft = self.draft()?;
        let written = fs::write(&draft, text).and_then(|()| Ok(draft.persist(&self.path)?));
        written.with_context(|| format!("cannot write the profile {:?}", self.path))?;
        Ok(summary.missing.into_iter().collect())
    }
}

/// The ranks of one job, in order. Of several, as after `MPI_Comm_spawn`, it is the one with the most time.
pub fn read(folder: &Path) -> Result<Vec<Profile>> {
    let mut jobs = BTreeMap::<_, BTreeMap<_, _>>::new();
    for entry in
        fs::read_dir(folder).with_context(|| format!("cannot read the folder {folder:?}"))?
    {
        let path = entry?.path();
        if Profile::is_its_file(&path) {
            let rank = Profile::read(&path).with_context(|| format!("cannot read {path:?}"))?;
            jobs.entry((rank.identity.job, rank.identity.size))
                .or_default()
                .insert(rank.identity.rank, rank);
        }
    }
    let (count, time) =
        (jobs.len(), |job: &BTreeMap<u32, Profile>| job.values().map(|it| it.seconds).sum::<f64>());
    let job = jobs.into_values().max_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or_default();
    if count > 1 {
        crate::tell(&format!(
            "{count} jobs have left profiles, and the one that took the most time is shown"
        ));
    }
    Ok(job.into_values().collect())
}
