//! Who is in a job, and how its ranks exchange addresses.
//!
//! Each rank publishes one [`Record`] through a [`Modex`] (the "module exchange") and looks up
//! those of its peers. A [`Launcher`] is a modex that also knows the job's size and can make its
//! ranks wait for each other.
//!
//! ```
//! use std::time::Duration;
//! use bytelane_modex::{Cookie, InProcess, Launcher, Modex, Record};
//!
//! let mut launcher = InProcess::job(1).remove(0);
//! let record = Record::new(launcher.name(), "node07".into(), 1, Cookie::random()?);
//! launcher.publish(&record)?;
//! launcher.fence(Duration::from_secs(10))?;
//! assert_eq!(launcher.lookup(record.name)?, record);
//! launcher.finalize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cookie;
mod encoding;
mod error;
mod in_process;
mod name;
mod record;
mod traits;

pub use cookie::Cookie;
pub use error::{Error, Result};
pub use in_process::InProcess;
pub use name::ProcessName;
pub use record::{Record, TransportAddress};
pub use traits::{Launcher, Modex};
