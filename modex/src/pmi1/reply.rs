//! One line from a PMI-1 server.

use std::str::FromStr;

use super::failed;
use crate::Result;

/// Space-separated `key=value` items, in an order that differs between servers.
#[derive(Debug)]
pub(super) struct Reply(String);

impl Reply {
    pub(super) fn new(line: &[u8]) -> Self {
        Self(String::from_utf8_lossy(line).trim_end().into())
    }

    pub(super) fn is(&self, command: &str) -> bool {
        self.item("cmd") == Some(command)
    }

    pub(super) fn succeeded(&self) -> bool {
        matches!(self.item("rc"), None | Some("0"))
    }

    pub(super) fn require_success(self) -> Result<Self> {
        if !self.succeeded() {
            return Err(failed(format!("refused a request with {:?}", self.0)));
        }
        Ok(self)
    }

    pub(super) fn require_command(self, command: &str) -> Result<Self> {
        if !self.is(command) {
            return Err(failed(format!("sent {:?} in place of {command}", self.0)));
        }
        Ok(self)
    }

    pub(super) fn parse<T: FromStr>(&self, key: &str) -> Result<T> {
        (self.item(key).and_then(|value| value.parse().ok()))
            .ok_or_else(|| failed(format!("sent no valid {key} in {:?}", self.0)))
    }

    fn item(&self, key: &str) -> Option<&str> {
        (self.0.split(' ')).find_map(|item| item.strip_prefix(key)?.strip_prefix('='))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_found_by_their_whole_name() {
        let reply = Reply::new(b"size_max=9  size=4 cmd=set\n");
        assert!(reply.is("set"));
        assert_eq!(reply.parse("size"), Ok(4));
        assert!(reply.parse::<u32>("rank").is_err());
        assert!(reply.parse::<u32>("cmd").is_err());
    }

    #[test]
    fn only_a_nonzero_code_is_a_failure() {
        assert!(Reply::new(b"cmd=barrier_out\n").succeeded());
        assert!(Reply::new(b"cmd=put_result rc=0\n").succeeded());
        assert!(!Reply::new(b"cmd=get_result rc=-1 value=unknown\n").succeeded());
    }
}
