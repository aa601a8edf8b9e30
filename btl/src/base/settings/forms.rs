//! The forms that a setting's value can take, as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytelane_fabric::Filter;

pub(super) trait Form {
    type Value;

    /// `text` is trimmed and in lower case.
    fn parse(&self, text: &str) -> Option<Self::Value>;

    fn accepted(&self) -> String;
}

pub(super) struct Switch;

impl Form for Switch {
    type Value = bool;

    fn parse(&self, text: &str) -> Option<bool> {
        match text {
            "1" | "on" | "yes" | "y" | "true" | "enabled" => Some(true),
            "0" | "off" | "no" | "n" | "false" | "disabled" => Some(false),
            _ => None,
        }
    }

    fn accepted(&self) -> String {
        "on or off (also 1 or 0, yes or no, true or false)".into()
    }
}

/// Its value is whether there is one, since case matters in a path.
pub(super) struct Folder;

impl Form for Folder {
    type Value = bool;

    fn parse(&self, text: &str) -> Option<bool> {
        Switch.parse(text).map_or(Some(true), |is_on| (!is_on).then_some(false))
    }

    fn accepted(&self) -> String {
        "off, or a folder that every host can write to".into()
    }
}

pub(super) struct Count(pub(super) RangeInclusive<usize>);

impl Form for Count {
    type Value = usize;

    fn parse(&self, text: &str) -> Option<usize> {
        parse_size(text).filter(|count| self.0.contains(count))
    }

    fn accepted(&self) -> String {
        format!("a whole number from {} to {}", self.0.start(), self.0.end())
    }
}

pub(super) struct Size(pub(super) RangeInclusive<usize>);

impl Form for Size {
    type Value = usize;

    fn parse(&self, text: &str) -> Option<usize> {
        parse_size(text).filter(|size| self.0.contains(size))
    }

    fn accepted(&self) -> String {
        let (least, most) = (self.0.start(), self.0.end());
        format!("a size from {least} to {most} bytes, such as 16384, 16k or 16KiB")
    }
}

/// With the unit that a bare number has, and its name.
pub(super) struct Span(&'static str, &'static str);

pub(super) const SECONDS: Span = Span("s", "seconds");
pub(super) const MICROSECONDS: Span = Span("us", "microseconds");

impl Form for Span {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        // humantime reads only the unit, since it refuses such numbers as .5 and 1.0001.
        let (number, unit) = number_and_unit(text)?;
        if !unit.chars().all(char::is_alphabetic) {
            return None;
        }
        // It knows the micro sign, and not the Greek letter.
        let unit = if unit.is_empty() { self.0 } else { &unit.replace('μ', "u") };
        let unit = humantime::parse_duration(&format!("1{unit}")).ok()?;
        Duration::try_from_secs_f64(number * unit.as_secs_f64()).ok()
    }

    fn accepted(&self) -> String {
        format!("0 or more {}, or a time such as 50us, 20ms, 30s or 5min", self.1)
    }
}

pub(super) struct Names;

impl Form for Names {
    type Value = Filter;

    fn parse(&self, text: &str) -> Option<Filter> {
        Filter::parse(text)
    }

    fn accepted(&self) -> String {
        "auto, the names to use such as a,b*, or those to avoid such as ^a,b*".into()
    }
}

pub(super) struct Nics;

impl Form for Nics {
    type Value = Vec<String>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let items = text.split([',', ' ']).filter(|item| !item.is_empty() && text != "any");
        let nic = |item: &str| {
            // UCX and NCCL write a port after the name.
            let name = item
                .split_once(':')
                .filter(|it| it.1.parse::<u8>().is_ok())
                .map_or(item, |it| it.0);
            let is_name = name.starts_with(char::is_alphabetic)
                && name.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it));
            let address = item.parse::<bytelane_hwloc::PciAddress>().ok();
            address.map(|address| address.to_string()).or(is_name.then(|| name.into()))
        };
        items.map(nic).collect()
    }

    fn accepted(&self) -> String {
        "any, or names or PCI addresses such as mlx5_0,0000:50:00.0".into()
    }
}

pub(super) struct Ports;

impl Form for Ports {
    type Value = RangeInclusive<u16>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let (first, last) =
            text.split_once("..").or(text.split_once(['-', ':'])).unwrap_or((text, text));
        let ports = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        (*ports.start() > 0 && !ports.is_empty()).then_some(ports)
    }

    fn accepted(&self) -> String {
        "a range within 1-65535, such as 20000-20100".into()
    }
}

/// `auto`, or a value of another form.
pub(super) struct Auto<F>(pub(super) F);

impl<F: Form> Form for Auto<F> {
    type Value = Option<F::Value>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        match text {
            "auto" => Some(None),
            _ => self.0.parse(text).map(Some),
        }
    }

    fn accepted(&self) -> String {
        format!("auto, or {}", self.0.accepted())
    }
}

/// Reads a number of bytes such as `65536`, `64k`, `64 KiB` or `1.5M`. Every unit is binary.
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_lowercase();
    let (number, unit) = number_and_unit(&text)?;
    let shift = match unit {
        "" | "b" => 0,
        "k" | "kb" | "ki" | "kib" => 10,
        "m" | "mb" | "mi" | "mib" => 20,
        "g" | "gb" | "gi" | "gib" => 30,
        _ => return None,
    };
    let bytes = number * f64::from(1 << shift);
    let exact = bytes.fract() == 0.0 && bytes < (1u64 << f64::MANTISSA_DIGITS) as f64;
    exact.then_some(bytes as usize)
}

fn number_and_unit(text: &str) -> Option<(f64, &str)> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = text[..text.len() - unit.len()].parse().ok()?;
    Some((number, unit.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["65536", "64k", "64K", " 64 KiB\r\n", "64kB", "0.0625M", "65536B"] {
            assert_eq!(parse_size(text), Some(65536), "{text:?}");
        }
        for text in ["", "k", "-1", "1.5", "64x", "1e3", "64k1", "99999999999G"] {
            assert_eq!(parse_size(text), None, "{text:?}");
        }
    }

    #[test]
    fn nics_and_ports_are_read_as_people_type_them() {
        assert_eq!(Nics.parse("mlx5_0:1, ib0,4f:00.0").unwrap(), ["mlx5_0", "ib0", "0000:4f:00.0"]);
        assert_eq!([Nics.parse("4f:00"), Nics.parse("^eth0")], [None, None]);
        for text in ["20000-20100", "20000 - 20100", "20000:20100", "20000..20100"] {
            assert_eq!(Ports.parse(text), Some(20000..=20100));
        }
        assert!(["0-9", "9-8", "1-65536", "-", "many"].iter().all(|it| Ports.parse(it).is_none()));
    }

    #[test]
    fn a_time_has_a_unit_or_its_settings() {
        assert_eq!(SECONDS.parse("60"), Some(Duration::from_secs(60)));
        assert_eq!(MICROSECONDS.parse("60"), Some(Duration::from_micros(60)));
        assert_eq!(SECONDS.parse("50us"), Some(Duration::from_micros(50)));
        assert_eq!(SECONDS.parse("1.5 min"), Some(Duration::from_secs(90)));
        assert_eq!(SECONDS.parse("0"), Some(Duration::ZERO));
        for text in ["s", "-1s", "1e3s", "5 0ms", "1s 5ms", "5x", "19000000000000000000s"] {
            assert_eq!(SECONDS.parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn any_number_goes_with_any_unit() {
        let units = [
            ("us µs μs usec", 1e-6),
            ("ms msec", 1e-3),
            ("s sec second seconds", 1.0),
            ("m min minute minutes", 60.0),
            ("h hour hours", 3600.0),
        ];
        let numbers = ["0", "00", "1.5", "50", ".5", "5.", "1.0001", "18000000000000000000"];
        for (names, seconds) in units {
            for (name, number) in names.split(' ').flat_map(|name| numbers.map(|it| (name, it))) {
                let time = Duration::try_from_secs_f64(number.parse::<f64>().unwrap() * seconds);
                for text in [format!("{number}{name}"), format!("{number} {name}")] {
                    assert_eq!(SECONDS.parse(&text).as_ref(), time.as_ref().ok(), "{text:?}");
                }
            }
        }
        assert_eq!(SECONDS.parse("0.0"), Some(Duration::ZERO));

        let mut settings = crate::Settings::default();
        settings.set("spin", " 5 MIN ", crate::settings::Source::Program).unwrap();
        assert_eq!(settings.values.spin, Duration::from_secs(300));
    }
}
