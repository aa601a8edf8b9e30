//! `bytelane completions` and `bytelane man`, both made from the command's own definition.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn print_completions(shell: Shell) -> Result<()> {
    // The generator would panic if it wrote to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Command::command(), "bytelane", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// One page, with a section for each subcommand.
pub fn print_man_page() -> Result<()> {
    let mut command = crate::Command::command().disable_help_subcommand(true);
    command.build();
    let (page, out) = (Man::new(command.clone()), &mut io::stdout());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands() {
        writeln!(out, ".SH \"BYTELANE {}\"", subcommand.get_name().to_uppercase())?;
        write!(out, "{}", subsections(subcommand)?)?;
    }
    Ok(())
}

fn subsections(subcommand: &clap::Command) -> Result<String> {
    let (page, mut roff) = (Man::new(subcommand.clone()), Vec::new());
    page.render_synopsis_section(&mut roff)?;
    page.render_description_section(&mut roff)?;
    if subcommand.get_after_help().is_some() {
        page.render_extra_section(&mut roff)?;
    }
    page.render_options_section(&mut roff)?;
    Ok(String::from_utf8(roff)?.replace("\n.SH EXTRA", "\n.PP").replace("\n.SH ", "\n.SS "))
}
