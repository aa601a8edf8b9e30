//! The manual agrees with the code.

use bytelane::settings::{Setting, TABLE};

#[test]
fn the_settings_page_has_every_setting_and_no_other() {
    let page = include_str!("../../docs/settings.md");
    let documented: Vec<_> = page.lines().filter(|line| line.starts_with("| `")).collect();
    let row = |Setting { name, default, help, .. }: &Setting| {
        format!("| `{name}` | `{default}` | {help} |")
    };
    assert_eq!(documented, TABLE.iter().map(row).collect::<Vec<_>>());
}
