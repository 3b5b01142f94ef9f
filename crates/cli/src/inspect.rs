//! `ebbtide inspect`

use anyhow::Result;
use ebbtide_formats::{Source, read_any};
use ebbtide_report::Inspection;

use crate::{arguments, output};

pub(crate) fn run(arguments: &arguments::Inspect) -> Result<()> {
    let inspection = Inspection::of(&read_any(Source::open(&arguments.file)?, &arguments.reading.options())?);
    output::print(&if arguments.json { inspection.json() } else { inspection.text() })?;
    output::warn(inspection.warnings());
    Ok(())
}
