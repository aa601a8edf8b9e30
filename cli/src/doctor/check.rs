//! What a check found, and how that is shown.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Jobs run, but more slowly, or only up to some size.
    Warning,
    Failed,
    /// It depends on a check that failed.
    Skipped,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    pub status: Status,
    details: String,
    remedy: Option<String>,
}

impl Finding {
    pub fn ok(details: impl Display) -> Self {
        Self { status: Status::Ok, details: details.to_string(), remedy: None }
    }

    pub fn skipped(reason: &str) -> Self {
        Self { status: Status::Skipped, ..Self::ok(reason) }
    }

    pub fn warning(details: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Warning, remedy: Some(remedy.to_string()), ..Self::ok(details) }
    }

    pub fn failed(details: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Failed, ..Self::warning(details, remedy) }
    }
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Check {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Finding { status, details, remedy } = &self.finding;
        let status = match status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
            Status::Skipped => "skipped",
        };
        let remedy = remedy.iter().map(|remedy| format!("Remedy: {remedy}"));
        let mut margin = format!("{status:9}{}", self.name);
        for line in details.lines().map(String::from).chain(remedy) {
            writeln!(out, "{margin:24}{line}")?;
            margin.clear();
        }
        Ok(())
    }
}
