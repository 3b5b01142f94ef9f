//! The result as plain text.

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};

use super::frontier;
use crate::Report;
use crate::grid::Grid;

const WIDTH: usize = 92;

impl Report<'_> {
    /// The findings, the tables and the assumptions.
    pub fn text(&self) -> String {
        let scenario = &self.replay.scenario;
        let mut blocks = vec![paragraph(&format!(
            "{}: {}",
            scenario.site.name,
            self.subject()
        ))];
        if !scenario.workload.jobs().is_empty() {
            for &placement in scenario.settings.placements.iter() {
                if scenario.settings.placements.len() > 1 {
                    blocks.push(format!("With placement {placement}"));
                }
                let sentences = self
                    .findings(placement)
                    .into_iter()
                    .chain(self.watts_caveat());
                blocks.push(
                    sentences
                        .map(|sentence| paragraph(&sentence))
                        .collect::<Vec<_>>()
                        .join("\n"),
                );
                blocks.extend(self.savings_table(placement).map(draw));
                blocks.push(draw(self.policy_table(placement)));
                let run = self.runs_with(placement)[0];
                let heading = format!("Under {}, as means over the replay:", run.policy);
                blocks.extend(
                    self.queue_table(run)
                        .map(|queues| format!("{heading}\n{}", draw(queues))),
                );
            }
        }
        if !scenario.workload.jobs().is_empty() {
            blocks.extend(self.placement_table().map(draw));
        }
        if let Some(frontier) = self.replay.frontier.as_ref()
            && !scenario.workload.jobs().is_empty()
        {
            blocks.extend([
                draw(frontier::table(frontier)),
                paragraph(&frontier::findings(frontier).join(" ")),
            ]);
            blocks.extend(
                frontier::settings(frontier, &scenario.settings)
                    .map(|settings| format!("For the cluster file:\n\n{settings}")),
            );
        }
        blocks.extend([
            list("Left out", &self.left_out()),
            list("Assumptions", &self.assumptions()),
        ]);
        joined(blocks)
    }
}

/// The blocks that have any text, with an empty line between them.
pub(crate) fn joined(mut blocks: Vec<String>) -> String {
    blocks.retain(|block| !block.is_empty());
    // Names come from files, and must not be able to steer the terminal.
    blocks.join("\n\n").replace(
        |character: char| character.is_control() && character != '\n',
        "?",
    ) + "\n"
}

pub(crate) fn list(title: &str, items: &[String]) -> String {
    let options = wrapping().initial_indent("- ").subsequent_indent("  ");
    let lines: String = items
        .iter()
        .map(|item| format!("\n{}", textwrap::fill(item, &options)))
        .collect();
    if items.is_empty() {
        lines
    } else {
        format!("{title}{lines}")
    }
}

pub(crate) fn paragraph(text: &str) -> String {
    textwrap::fill(text, wrapping())
}

/// Flags and dates stay whole.
fn wrapping() -> textwrap::Options<'static> {
    textwrap::Options::new(WIDTH)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false)
}

pub(crate) fn draw(grid: Grid) -> String {
    let mut table = Table::new();
    table.load_style(TableStyle::new().header_separator(LineStyle::none().fill('─').junction('─')));
    table.set_header(grid.header).add_rows(grid.rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 3 }, 0));
        column.set_cell_alignment(if index == 0 {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}
