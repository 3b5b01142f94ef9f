//! `ebbtide inspect`

use anyhow::Result;
use ebbtide_formats::{Document, Source, read_any, read_logs};
use ebbtide_report::Inspection;

use crate::{arguments, output};

pub(crate) fn run(arguments: &arguments::Inspect) -> Result<()> {
    let options = arguments.reading.options();
    let inspection = Inspection::of(&match &arguments.files[..] {
        [only] => read_any(Source::open(only)?, &options)?,
        exports => Document::Log(read_logs(exports, &options)?.into()),
    });
    output::print(&if arguments.json {
        inspection.json()
    } else {
        inspection.text()
    })?;
    output::warn(inspection.warnings());
    Ok(())
}
