//! The file of `srun --multi-prog`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ebbtide_protocol::messages::{Array, Program, array};

use crate::values;

/// `more` are the arguments after the file's name, which every program gets too.
pub(super) fn read(path: &Path, more: &[Vec<u8>]) -> Result<Vec<Program>> {
    let text = values::small_file(path)?;
    let mut programs = Vec::new();
    let mut whole = String::new();
    for (number, line) in (1..).zip(text.lines()) {
        if let Some(front) = line.strip_suffix('\\') {
            whole += front;
            continue;
        }
        let line = std::mem::take(&mut whole) + line;
        let program =
            program(&line, more).with_context(|| format!("{}, line {number}", path.display()))?;
        programs.extend(program);
    }
    ensure!(
        whole.is_empty(),
        "{} ends in the middle of a line",
        path.display()
    );
    ensure!(!programs.is_empty(), "{} names no program", path.display());
    Ok(programs)
}

/// `None` for a line that is blank, or a comment.
fn program(line: &str, more: &[Vec<u8>]) -> Result<Option<Program>> {
    let words = shlex::split(line).context("a quote is left open")?;
    let Some((ranks, command)) = words.split_first() else {
        return Ok(None);
    };
    ensure!(!command.is_empty(), "there is no command after the ranks");
    let range = |entry: &str| {
        let (first, last) = match entry {
            "*" => (0, u32::MAX),
            _ => {
                let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
                (first.parse().ok()?, last.parse().ok()?)
            }
        };
        (first <= last).then_some(array::Range {
            first,
            last,
            step: 1,
        })
    };
    let ranges = ranks.split(',').map(range).collect::<Option<_>>();
    let ranges = ranges.ok_or_else(|| {
        anyhow!(
            "`{}` is not a list of ranks like 0,2-5 or *",
            ranks.escape_debug()
        )
    })?;
    let arguments = command.iter().map(|word| word.clone().into_bytes());
    Ok(Some(Program {
        ranks: Some(Array {
            ranges,
            throttle: 0,
        }),
        arguments: arguments.chain(more.iter().cloned()).collect(),
        environment: Vec::new(),
    }))
}
