//! Rows in columns.

use console::{Alignment, measure_text_width, pad_str, style};

use super::{
    safe::one_line,
    stdout::{Stdout, StdoutError},
};

/// Prints one line a row, with `-` for an empty cell. Only a terminal gets the headings.
pub fn table<const N: usize>(
    out: &mut Stdout,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), StdoutError> {
    let safe =
        |cell: String| if cell.is_empty() { "-".into() } else { one_line(&cell).into_owned() };
    let mut rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(safe)).collect();
    if out.is_terminal() && !rows.is_empty() {
        rows.insert(0, headings.map(|heading| style(heading).bold().to_string()));
    }
    let widest = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max();
    let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(widths);
        let padded = cells.map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        out.line(padded.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}
