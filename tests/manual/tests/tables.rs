//! The manual agrees with the code.

use bytelane::settings::{Setting, TABLE};

#[test]
fn the_settings_page_has_every_setting_and_no_other() {
    let page = include_str!("../../../docs/settings.md");
    let documented: Vec<_> = page.lines().filter(|line| line.starts_with("| `")).collect();
    let row = |setting @ Setting { name, default, help, .. }: &Setting| {
        format!("| `{name}` | `{default}` | {help} | {} |", setting.accepted())
    };
    assert_eq!(documented, TABLE.iter().map(row).collect::<Vec<_>>());
}

#[test]
fn the_errors_page_has_every_error_and_no_other() {
    let page = include_str!("../../../docs/errors.md");
    let documented = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let variants = |source: &'static str| {
        let lines = source.lines().skip_while(|line| *line != "pub enum Error {");
        lines
            .take_while(|line| *line != "}")
            .filter_map(|line| line.strip_prefix("    ")?.split(['(', ',', ' ']).next())
            .filter(|word| word.starts_with(char::is_uppercase))
    };
    let sources = [
        include_str!("../../../btl/src/base/error.rs"),
        include_str!("../../../modex/src/error.rs"),
    ];
    assert_eq!(Vec::from_iter(documented), Vec::from_iter(sources.into_iter().flat_map(variants)));
}
