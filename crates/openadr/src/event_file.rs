//! Writes limits into the file that `ebbtide steer slurm --events` reads.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use ebbtide_energy::{GridEvent, Target};

/// It is replaced whole, so that steering never reads a part.
pub(crate) fn write<'a>(path: &Path, limits: impl Iterator<Item = &'a GridEvent>) -> Result<()> {
    let row = |limit: &GridEvent| {
        let target = match limit.target {
            Target::Limit(watts) => format!("{},", watts.0 / 1000.0),
            Target::Cut(share) => format!(",{:.2}%", 100.0 * share),
        };
        format!(
            "{},{},{},{target}\n",
            limit.announced, limit.during.start, limit.during.end
        )
    };
    let text = format!(
        "announced,start,end,limit_kw,cut\n{}",
        limits.map(row).collect::<String>()
    );
    let replace = || {
        let draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
        fs::write(&draft, text)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        draft.persist(path)?;
        anyhow::Ok(())
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
