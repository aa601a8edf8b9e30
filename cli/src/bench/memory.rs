//! Where the payloads lie.

use anyhow::{Context as _, Result};
use bytelane::modex::LocalRank;
use bytelane_cuda::{Context, Gpu};
use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Memory {
    /// Ordinary memory
    Host,
    /// Device memory, on the GPU whose number is the local rank modulo the number of GPUs
    Cuda,
}

impl Memory {
    /// Must precede joining, so that NICs are opened for GPU memory too.
    pub fn start(self) -> Result<()> {
        match self {
            Self::Host => Ok(()),
            Self::Cuda => bytelane_cuda::initialize().context("--memory cuda needs a GPU"),
        }
    }

    /// This rank's GPU, if it is to use one.
    pub fn gpu(self) -> Result<Option<Context>> {
        if self == Self::Host {
            return Ok(None);
        }
        let local_rank = LocalRank::from_env()?.map_or(0, |rank| rank.index as usize);
        Ok(Some(Context::open(local_rank % Gpu::visible().len().max(1))?))
    }
}
