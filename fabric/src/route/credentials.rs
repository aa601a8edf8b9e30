//! The credentials that a site's launcher hands to a job.

use std::{env, fmt};

use super::card::{Fingerprint, digest};
use crate::{Error, Result};

const JOB_KEY: &str = "OMPI_MCA_orte_precondition_transports";

/// What admits a process to the job's share of the network. The default is none.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Cray's protection tag and cookie. The first of each list is the job's.
    cray: Option<(u8, u32)>,
    /// Slingshot's virtual network.
    vni: Option<u16>,
    /// The service that grants that network on each of this host's devices.
    services: Vec<(String, u32)>,
    /// Open MPI's key, which is a secret.
    job_key: Option<[u8; 16]>,
}

impl Credentials {
    /// Reads Cray's `PMI_GNI_*` lists, Slingshot's `SLINGSHOT_*` and Open MPI's job key. An empty
    /// variable counts as unset. It loads no library.
    pub fn from_env() -> Result<Self> {
        Self::read(&|name| env::var_os(name).map(|value| value.to_string_lossy().into_owned()))
    }

    pub(super) fn read(lookup: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let variables = Variables(lookup);
        let cray = variables.cray()?;
        let vnis = variables.list("SLINGSHOT_VNIS", "numbers up to 65535", number)?;
        let job_keys = variables.list(JOB_KEY, "16 hex digits, a dash and 16 more", job_key)?;
        Ok(Self {
            cray,
            vni: vnis.first().copied(),
            services: variables.services()?,
            job_key: job_keys.first().copied(),
        })
    }

    /// Covers the site's job-wide credentials, and Open MPI's key only where the provider uses it.
    pub(super) fn fingerprint(&self, provider: &str) -> Fingerprint {
        let job_key = self.job_key.filter(|_| provider == "psm3");
        let parts = [
            self.cray.map(|(tag, cookie)| [&[tag][..], &cookie.to_le_bytes()].concat()),
            self.vni.map(|vni| vni.to_le_bytes().to_vec()),
            job_key.map(Vec::from),
        ];
        digest(&[&parts.into_iter().flatten().flatten().collect::<Vec<_>>()])
    }

    /// False for a Slingshot NIC that the launcher has left out of the job.
    pub(super) fn grant(&self, provider: &str, domain: &str) -> bool {
        provider != "cxi" || self.services.is_empty() || self.service(domain).is_some()
    }

    fn service(&self, domain: &str) -> Option<u32> {
        self.services.iter().find(|(device, _)| device == domain).map(|&(_, service)| service)
    }

    /// The authorization key for a domain, in its provider's layout; none if it takes none.
    pub(super) fn auth_key(&self, provider: &str, domain: &str) -> Option<Vec<u8>> {
        match provider {
            "psm3" => self.job_key.map(Vec::from),
            "cxi" => {
                let service = self.service(domain)?;
                Some([&service.to_ne_bytes()[..], &self.vni?.to_ne_bytes(), &[0; 2]].concat())
            }
            _ => None,
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("protection_tag", &self.cray.map(|(tag, _cookie)| tag))
            .field("vni", &self.vni)
            .field("services", &self.services)
            .field("has_job_key", &self.job_key.is_some())
            .finish_non_exhaustive()
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn cray(&self) -> Result<Option<(u8, u32)>> {
        // Some launchers print these as signed.
        let word = |text: &str| number(text).or(number(text).map(i32::cast_unsigned));
        let tags = self.list("PMI_GNI_PTAG", "numbers up to 255", number)?;
        let cookies = self.list("PMI_GNI_COOKIE", "32-bit numbers", word)?;
        parallel(("PMI_GNI_PTAG", tags.len()), ("PMI_GNI_COOKIE", cookies.len()))?;
        // These two differ between hosts, and no provider takes them.
        let devices = self.list("PMI_GNI_DEV_ID", "32-bit numbers", word)?;
        let addresses = self.list("PMI_GNI_LOC_ADDR", "32-bit numbers", word)?;
        parallel(("PMI_GNI_DEV_ID", devices.len()), ("PMI_GNI_LOC_ADDR", addresses.len()))?;
        Ok(tags.into_iter().zip(cookies).next())
    }

    fn services(&self) -> Result<Vec<(String, u32)>> {
        let device = |text: &str| {
            Some(format!("cxi{}", number::<u32>(text.to_ascii_lowercase().strip_prefix("cxi")?)?))
        };
        let devices = self.list("SLINGSHOT_DEVICES", "names such as cxi0", device)?;
        let services = self.list("SLINGSHOT_SVC_IDS", "32-bit numbers", number)?;
        parallel(("SLINGSHOT_DEVICES", devices.len()), ("SLINGSHOT_SVC_IDS", services.len()))?;
        let class = |text: &str| match text.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).ok(),
            None => number(text),
        };
        self.list("SLINGSHOT_TCS", "a mask such as 0xa", class)?;
        Ok(devices.into_iter().zip(services).collect())
    }

    /// Launchers separate items by colons or commas, and some end the list with one.
    fn list<T>(&self, name: &str, form: &str, item: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let value = self.0(name).unwrap_or_default();
        let items = value.trim().split_terminator([':', ',']).map(|text| item(text.trim()));
        // The value may be a secret, so it stays out of the message.
        items.collect::<Option<_>>().ok_or_else(|| {
            Error::Credentials(format!(
                "{name} is malformed: it must hold {form}; \
                 leave it as the launcher set it, or unset it"
            ))
        })
    }
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

/// In the layout that Open MPI hands to providers: two native words.
fn job_key(text: &str) -> Option<[u8; 16]> {
    let word = |digits: &str| {
        let is_word = digits.len() == 16 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| is_word).map(u64::to_ne_bytes)
    };
    let (first, second) = text.split_once('-')?;
    [word(first)?, word(second)?].concat().try_into().ok()
}

fn parallel((first, first_len): (&str, usize), (second, second_len): (&str, usize)) -> Result<()> {
    if first_len == second_len {
        return Ok(());
    }
    Err(Error::Credentials(format!(
        "{first} has {first_len} entries and {second} has {second_len}, but they go in pairs; \
         leave both as the launcher set them, or unset both"
    )))
}
