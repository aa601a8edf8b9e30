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

pub(super) struct Span;

impl Form for Span {
    type Value = Duration;

    fn parse(&self, text: &str) -> Option<Duration> {
        // humantime reads only the unit, since it refuses such numbers as .5 and 1.0001.
        let (number, unit) = number_and_unit(text)?;
        if !unit.chars().all(char::is_alphabetic) {
            return None;
        }
        // It knows the micro sign, and not the Greek letter.
        let unit = if unit.is_empty() && number == 0.0 { "s" } else { &unit.replace('μ', "u") };
        let unit = humantime::parse_duration(&format!("1{unit}")).ok()?;
        Duration::try_from_secs_f64(number * unit.as_secs_f64()).ok()
    }

    fn accepted(&self) -> String {
        "a time with its unit, such as 50us, 20ms, 30s or 5min".into()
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

pub(super) struct PciAddresses;

impl Form for PciAddresses {
    type Value = Vec<bytelane_hwloc::PciAddress>;

    fn parse(&self, text: &str) -> Option<Self::Value> {
        let items = text.split([',', ' ']).filter(|item| !item.is_empty() && text != "any");
        items.map(|item| item.parse().ok()).collect()
    }

    fn accepted(&self) -> String {
        "any, or PCI addresses such as 0000:4f:00.0,0000:50:00.0".into()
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
    fn a_time_needs_its_unit() {
        assert_eq!(Span.parse("50us"), Some(Duration::from_micros(50)));
        assert_eq!(Span.parse("1.5 min"), Some(Duration::from_secs(90)));
        assert_eq!(Span.parse("0"), Some(Duration::ZERO));
        for text in ["30", "s", "-1s", "1e3s", "5 0ms", "1s 5ms", "5x", "19000000000000000000s"] {
            assert_eq!(Span.parse(text), None, "{text:?}");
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
                    assert_eq!(Span.parse(&text).as_ref(), time.as_ref().ok(), "{text:?}");
                }
            }
        }
        assert_eq!(Span.parse("0.0"), Some(Duration::ZERO));

        let mut settings = crate::Settings::default();
        settings.set("spin", " 5 MIN ", crate::settings::Source::Program).unwrap();
        assert_eq!(settings.values.spin, Duration::from_secs(300));
    }
}
