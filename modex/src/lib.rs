//! Who is in a job, and how its ranks exchange addresses.
//!
//! Each rank publishes one [`Record`] through a [`Modex`] (the "module exchange") and looks up
//! those of its peers. A [`Launcher`] is a modex that also knows the job's size and can make its
//! ranks wait for each other. [`detect`] connects to the one that started this process, and
//! [`InProcess`] makes a job out of threads.
//!
//! ```
//! use std::time::Duration;
//! use bytelane_modex::{Cookie, Record};
//!
//! let limit = Duration::from_secs(10);
//! let mut launcher = bytelane_modex::detect(limit)?;
//! let record = Record::new(launcher.name(), "node07".into(), 1, Cookie::random()?);
//! launcher.publish(&record)?;
//! launcher.fence(limit)?;
//! assert_eq!(launcher.lookup(record.name)?, record);
//! launcher.finalize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod background;
mod cookie;
mod detect;
mod encoding;
mod environment;
mod error;
mod in_process;
mod local_rank;
mod mpi;
mod name;
mod pmi1;
#[cfg(feature = "pmix")]
mod pmix;
mod record;
mod traits;
mod watchdog;

#[doc(hidden)]
pub use background::spawn_background;
pub use cookie::Cookie;
pub use detect::{detect, detected_kind};
pub use error::{Error, Result};
pub use in_process::InProcess;
pub use local_rank::LocalRank;
pub use name::ProcessName;
pub use record::{Record, TransportAddress};
pub use traits::{Launcher, Modex};
