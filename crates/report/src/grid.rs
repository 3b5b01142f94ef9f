//! A table of text, which a terminal or a page can draw.

/// The first cell of each row is its label, and the rest are figures.
pub(crate) struct Grid {
    pub(crate) header: Vec<String>,
    pub(crate) rows: Vec<Vec<String>>,
}

impl Grid {
    pub(crate) fn transposed(self) -> Grid {
        let line = |column: usize| {
            [&self.header]
                .into_iter()
                .chain(&self.rows)
                .map(|row| row[column].clone())
                .collect()
        };
        Grid {
            header: line(0),
            rows: (1..self.header.len()).map(line).collect(),
        }
    }
}

/// Builds a grid with one column for each item.
pub(crate) struct Columns<'a, T> {
    items: &'a [T],
    pub(crate) grid: Grid,
}

impl<'a, T> Columns<'a, T> {
    pub(crate) fn new(
        corner: &str,
        items: &'a [T],
        heading: impl Fn(&T) -> String,
    ) -> Columns<'a, T> {
        let header = [corner.into()]
            .into_iter()
            .chain(items.iter().map(heading))
            .collect();
        Columns {
            items,
            grid: Grid {
                header,
                rows: Vec::new(),
            },
        }
    }

    /// A label that starts with spaces belongs under the row above.
    pub(crate) fn row(&mut self, label: &str, cell: impl Fn(&T) -> String) {
        self.row_if_any(label, |item| Some(cell(item)));
    }

    /// The row is left out if no column has a figure for it.
    pub(crate) fn row_if_any(&mut self, label: &str, cell: impl Fn(&T) -> Option<String>) {
        let cells: Vec<Option<String>> = self.items.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or("-".into()));
            self.grid
                .rows
                .push([label.into()].into_iter().chain(cells).collect());
        }
    }
}
