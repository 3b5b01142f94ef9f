//! Reads the rows of a text export in blocks, each on a thread of its own. The result is that of
//! reading them in order.

use std::collections::VecDeque;
use std::thread;

use super::layout::Fields;
use super::table::{self, Table};
use crate::log::Collector;
use crate::source::MAX_LINE_BYTES;
use crate::stamp::Clocks;
use crate::{Error, Source};

const BLOCK_BYTES: usize = 4 << 20;
/// Beyond this many, the one thread that reads and merges cannot keep up.
const MOST_THREADS: usize = 6;
/// The most lines that one job's name or command may run over.
const MAX_RECORD_LINES: u64 = 100;

/// What is doubtful about the jobs' rows.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) rows: u64,
    pub(super) cut_tres: u64,
    pub(super) has_local_times: bool,
    pub(super) may_have_steps: bool,
}

/// Reads up to the end, or else stops on the header of another export and returns true.
pub(super) fn read_rows(
    source: &mut Source,
    table: &Table,
    collector: &mut Collector,
    tally: &mut Tally,
) -> Result<bool, Error> {
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_THREADS);
    let name = source.name().to_owned();
    thread::scope(|scope| {
        let mut pending = VecDeque::new();
        loop {
            let lines_before = source.line_number();
            let mut block = Vec::with_capacity(BLOCK_BYTES + 4096);
            let ending = fill(source, table, &mut block);
            let name = &name;
            pending.push_back(
                scope.spawn(move || read_block(Source::of_lines(name, block, lines_before), table)),
            );
            // A fault in an earlier block goes before one in reading this.
            let goes_on = matches!(ending, Ok(Ending::Full));
            for done in pending.drain(
                ..pending
                    .len()
                    .saturating_sub(if goes_on { threads } else { 0 }),
            ) {
                let (part, own) = done.join().expect("a block is read without a panic")?;
                collector.append(part);
                tally.rows += own.rows;
                tally.cut_tres += own.cut_tres;
                tally.has_local_times |= own.has_local_times;
                tally.may_have_steps |= own.may_have_steps;
            }
            if !goes_on {
                return Ok(ending? == Ending::Header);
            }
        }
    })
}

#[derive(PartialEq)]
enum Ending {
    Full,
    Header,
    File,
}

/// Never divides a record that runs over several lines.
fn fill(source: &mut Source, table: &Table, block: &mut Vec<u8>) -> Result<Ending, Error> {
    while source.advance()? {
        if table::begins_export(source.line()) {
            return Ok(Ending::Header);
        }
        block.extend(source.line_with_break());
        let is_past_any_record = block.len() > BLOCK_BYTES + 3 * MAX_LINE_BYTES as usize;
        if block.len() >= BLOCK_BYTES
            && (is_past_any_record
                || source
                    .peek(0)?
                    .is_some_and(|next| table.begins_record(next)))
        {
            return Ok(Ending::Full);
        }
    }
    Ok(Ending::File)
}

fn read_block(mut source: Source, table: &Table) -> Result<(Collector, Tally), Error> {
    let mut collector = Collector::new(source.name());
    let mut tally = Tally::default();
    let mut text = Vec::new();
    let mut fields = Fields::default();
    let clocks = Clocks::new(table.zone.clone());
    while source.advance()? {
        if table::is_filler(source.line()) {
            continue;
        }
        let first_line = source.line_number();
        text.clear();
        text.extend(source.line());
        let may_go_on = |source: &Source, text: &[u8]| {
            source.line_number() - first_line < MAX_RECORD_LINES
                && text.len() as u64 <= MAX_LINE_BYTES
        };
        let parsed = loop {
            match table.parse(&text, &mut fields, &clocks) {
                Ok(parsed) => break parsed,
                Err(_)
                    if may_go_on(&source, &text)
                        && table.continue_record(&mut source, &mut text, false)? => {}
                Err(cause) if source.line_number() == first_line => return Err(source.error(cause)),
                Err(cause) => {
                    return Err(
                        source.error(format!("in the record from line {first_line} on, {cause}"))
                    );
                }
            }
        };
        if let Some(parsed) = parsed {
            collector.add(&parsed.record, first_line);
            tally.rows += 1;
            tally.cut_tres += u64::from(parsed.has_cut_tres);
            tally.has_local_times |= parsed.has_local_times;
            tally.may_have_steps |= parsed.could_be_a_step;
        }
        while may_go_on(&source, &text) && table.continue_record(&mut source, &mut text, true)? {}
    }
    Ok((collector, tally))
}
