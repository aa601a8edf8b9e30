//! The information as people read it.

use std::io::{self, Write};

use super::{Devices, Info, Setting};

pub fn write(out: &mut impl Write, info: &Info) -> io::Result<()> {
    writeln!(out, "bytelane {}\n\nLauncher: {}", info.version, info.launcher)?;
    if let Some(Devices { without_threads, with_threads }) = info.devices {
        writeln!(out, "Devices:  {without_threads} without threads, {with_threads} with threads")?;
    }

    writeln!(out, "\nTransports, tried between ranks inside this process:")?;
    for transport in &info.transports {
        let (name, details) = (transport.name, &transport.details);
        if transport.available {
            writeln!(out, "  {name:8}{}\n  {:8}{details}", transport.operations.join(", "), "")?;
        } else {
            writeln!(out, "  {name:8}unavailable: {details}")?;
        }
    }
    writeln!(out, "  For what separate processes get, run a job with BYTELANE_REPORT=1.")?;

    info.platform.iter().try_for_each(|decisions| decisions.write(out))?;

    writeln!(out, "\nSettings:")?;
    for Setting { variable, value, source, help, accepted, .. } in &info.settings {
        writeln!(out, "  {variable}={value} ({source})\n      {help}\n      Takes {accepted}.")?;
    }
    info.warnings.iter().try_for_each(|warning| writeln!(out, "\nWarning: {warning}"))
}
