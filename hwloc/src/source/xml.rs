//! Checks XML, and writes it again in the one form that every build of hwloc reads.
//!
//! hwloc gives no reason for a refusal, and crashes on some damaged files. Without its libxml2
//! plugin it also knows no comments, single quotes or Windows line ends.

use std::ffi::CString;
use std::fmt::Write;

use quick_xml::Reader;
use quick_xml::escape::partial_escape;
use quick_xml::events::{BytesStart, Event};

use crate::file::excerpt;
use crate::index_set::INDEX_LIMIT;

/// Real machines reach about 20, and hwloc recurses.
const DEPTH_LIMIT: usize = 128;

/// Other elements hold nothing that placement uses.
const KEPT: [&str; 7] =
    ["topology", "object", "info", "cpukind", "distances2", "indexes", "u64values"];

const WITHOUT_CPUS: [&str; 4] = ["Bridge", "PCIDev", "OSDev", "Misc"];

/// Returns the XML and the major version of its format. The error is the cause.
pub(super) fn normalize(text: &str) -> Result<(CString, u32), String> {
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    let (mut reader, mut writer) = (Reader::from_str(text), Writer::default());
    while !writer.is_finished {
        let step = reader.read_event().map_err(|it| it.to_string()).and_then(|it| writer.add(it));
        step.map_err(|cause| {
            let read = text.bytes().take(reader.buffer_position() as usize);
            format!("at line {}, {cause}", 1 + read.filter(|&byte| byte == b'\n').count())
        })?;
    }
    Ok((CString::new(writer.xml).map_err(|_| "it holds a zero byte")?, writer.format))
}

#[derive(Default)]
struct Writer {
    xml: String,
    /// The names of the open elements, or none for those that are dropped.
    open: Vec<Option<&'static str>>,
    format: u32,
    has_root_object: bool,
    is_finished: bool,
}

impl Writer {
    fn add(&mut self, event: Event<'_>) -> Result<(), String> {
        match event {
            Event::Start(element) => self.start(&element),
            Event::Empty(element) => self.start(&element).and_then(|()| self.end()),
            Event::End(_) => self.end(),
            Event::Text(text)
                if matches!(self.open.last(), Some(Some("indexes" | "u64values"))) =>
            {
                self.xml.push_str(&String::from_utf8_lossy(&text));
                Ok(())
            }
            Event::Eof if self.xml.is_empty() => Err("the text ends, and it is no XML".into()),
            Event::Eof => Err("the text ends before </topology>, so it is truncated".into()),
            _ => Ok(()),
        }
    }

    fn start(&mut self, element: &BytesStart<'_>) -> Result<(), String> {
        let name = String::from_utf8_lossy(element.name().into_inner());
        if self.open.is_empty() && name != "topology" {
            return Err(format!("it begins with {} instead of hwloc's <topology>", excerpt(&name)));
        }
        if self.open.len() == DEPTH_LIMIT {
            return Err(format!("elements are nested over {DEPTH_LIMIT} deep"));
        }
        let kept = KEPT.into_iter().find(|kept| *kept == name && !self.open.contains(&None));
        self.open.push(kept);
        let Some(name) = kept else { return Ok(()) };
        let mut attributes = Attributes::of(element)?;
        match name {
            "topology" => self.format = attributes.format()?,
            "object" => {
                // Format 1 may leave out the sets of NUMA nodes.
                attributes.check_object(!self.has_root_object, self.format >= 2)?;
                self.has_root_object = true;
            }
            "cpukind" if !attributes.get("cpuset").is_some_and(is_mask) => {
                return Err(format!("a cpukind needs a cpuset of up to {INDEX_LIMIT} bits"));
            }
            _ => {}
        }
        _ = write!(self.xml, "<{name}");
        for (key, value) in attributes.0 {
            _ = write!(self.xml, " {key}=\"{}\"", partial_escape(value).replace('"', "&quot;"));
        }
        self.xml.push('>');
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        if let Some(name) = self.open.pop().flatten() {
            _ = writeln!(self.xml, "</{name}>");
        }
        self.is_finished = self.open.is_empty();
        if self.is_finished && !self.has_root_object {
            return Err("the topology ends without any object".into());
        }
        Ok(())
    }
}

struct Attributes(Vec<(String, String)>);

impl Attributes {
    fn of(element: &BytesStart<'_>) -> Result<Self, String> {
        let pairs = element.attributes().map(|attribute| {
            let attribute = attribute?;
            let key = String::from_utf8_lossy(attribute.key.into_inner()).into_owned();
            Ok::<_, quick_xml::Error>((key, attribute.unescape_value()?.trim().to_owned()))
        });
        let mut pairs: Vec<_> = pairs.collect::<Result<_, _>>().map_err(|it| it.to_string())?;
        // Namespaces mean nothing to hwloc, and it wants an object's type first.
        pairs.retain(|(key, _)| !key.contains(':') && key != "xmlns");
        pairs.sort_by_key(|(key, _)| key != "type");
        Ok(Self(pairs))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == key).map(|pair| pair.1.as_str())
    }

    fn format(&self) -> Result<u32, String> {
        let version = self.get("version").unwrap_or("1");
        let major = version.split('.').next().and_then(|major| major.parse().ok());
        major.ok_or_else(|| format!("{} is no version of the format", excerpt(version)))
    }

    fn check_object(&mut self, is_root: bool, needs_nodeset: bool) -> Result<(), String> {
        let kind = self.get("type").ok_or("an object has no type")?.to_owned();
        if is_root != (kind == "Machine") && (needs_nodeset || is_root && kind != "System") {
            return Err("the outermost object, and no other, must be a Machine".into());
        }
        if kind == "Bridge" && !matches!(self.get("bridge_type"), Some("0-1" | "1-1")) {
            return Err("a Bridge needs a bridge_type of 0-1 or 1-1".into());
        }
        if WITHOUT_CPUS.contains(&kind.as_str()) {
            return Ok(());
        }
        if let Some((key, value)) =
            self.0.iter().find(|it| it.0.ends_with("set") && !is_mask(&it.1))
        {
            return Err(format!("{key} {} is no mask of up to {INDEX_LIMIT} bits", excerpt(value)));
        }
        let index = self.get("os_index").and_then(|index| index.parse::<u32>().ok());
        if ["PU", "NUMANode"].contains(&kind.as_str()) && index.is_none_or(|it| it >= INDEX_LIMIT) {
            return Err(format!("a {kind} needs an os_index below {INDEX_LIMIT}"));
        }
        for (key, is_needed) in [("cpuset", true), ("nodeset", needs_nodeset)] {
            let complete = format!("complete_{key}");
            match self.get(key) {
                None if is_needed => return Err(format!("a {kind} has no {key}")),
                Some(set) if self.get(&complete).is_none() => self.0.push((complete, set.into())),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Words of 32 bits between commas. Inner words may be empty, and the first may be `0xf...f`.
fn is_mask(text: &str) -> bool {
    let is_word = |word: &str| {
        let digits = word.trim_start_matches("0x");
        word.is_empty() || word == "0xf...f" || u32::from_str_radix(digits, 16).is_ok()
    };
    let words = text.split(',');
    text.starts_with("0x")
        && words.clone().all(is_word)
        && words.count() <= INDEX_LIMIT as usize / 32
}
