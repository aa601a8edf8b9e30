//! The launcher's name service, as a second modex. A process that joins the network late publishes
//! its new record here, since peers keep what they first read from the real modex.

use std::ffi::CString;
use std::time::{Duration, Instant};

use bytelane::modex::{Error, Modex, ProcessName, Result};

use crate::modex::{OpenMpiModex, check_put};
use crate::version::{self, Value};

/// Both sides add each other in the same collective call, so only a dead peer takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct NameService;

fn key(name: ProcessName) -> CString {
    CString::new(format!("btl.bytelane.{}.{}", name.job, name.rank)).expect("it has no NUL")
}

impl Modex for NameService {
    fn name(&self) -> ProcessName {
        OpenMpiModex.name()
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        check_put(version::publish(&key(self.name()), bytes))
    }

    fn get(&mut self, name: ProcessName) -> Result<Vec<u8>> {
        let (key, start) = (key(name), Instant::now());
        while start.elapsed() < PATIENCE {
            if let Some(Value::Bytes(bytes)) = version::look_up(&key) {
                return Ok(bytes);
            }
            std::thread::sleep(start.elapsed() / 4);
        }
        Err(Error::Launcher(format!("{name} has not joined the network after {PATIENCE:?}")))
    }
}
