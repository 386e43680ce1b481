//! Fits text and tables into a terminal of 80 columns. A width is a number of characters.

use anstyle::Style;

use crate::output::terminal::TextTable;
use crate::util::format::escape_control_characters;

/// The maximum width of a line.
pub const LINE_WIDTH: usize = 80;
/// The style of labels and of secondary text.
pub const DIM: Style = Style::new().dimmed();
const LABEL_WIDTH: usize = 10;
/// The number of spaces that `TextTable` puts between two columns.
const COLUMN_GAP: usize = 2;

/// Escapes the control characters of `text`, and splits it at spaces into lines of at most `width`. A longer word is
/// split too.
pub fn wrap_text(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in escape_control_characters(text).split(' ') {
        let characters = Vec::from_iter(word.chars());
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + characters.len() <= width => *line += &format!(" {word}"),
            _ => lines.extend(characters.chunks(width).map(String::from_iter)),
        }
    }
    lines
}

/// Renders `text` in `style`, wrapped and indented after `label`.
pub fn render_labelled_text(label: &str, text: &str, style: Style) -> String {
    let mut rendered = String::new();
    for (index, line) in wrap_text(text, LINE_WIDTH - LABEL_WIDTH).iter().enumerate() {
        let label = if index == 0 { label } else { "" };
        rendered += &format!("{DIM}{label:LABEL_WIDTH$}{DIM:#}{style}{line}{style:#}\n");
    }
    rendered
}

/// Replaces the middle of `text` with an ellipsis if it exceeds `width`. Names often differ only at their end.
fn truncate_middle(text: &str, width: usize) -> String {
    let characters = Vec::from_iter(text.chars());
    if characters.len() <= width {
        return text.into();
    }
    let head_length = (width - 1) / 2;
    let tail_start = characters.len() - (width - 1 - head_length);
    String::from_iter(characters[..head_length].iter().chain(&['…']).chain(&characters[tail_start..]))
}

/// Narrows the widest columns of `table` until it fits in `LINE_WIDTH`. The titles must fit.
pub fn fit_table(table: &mut TextTable) {
    let get_width = |index: usize| {
        table.rows.iter().map(|row| row.cells[index].chars().count()).fold(table.titles[index].len(), usize::max)
    };
    let mut widths = Vec::from_iter((0..table.titles.len()).map(get_width));
    let available_width = LINE_WIDTH - COLUMN_GAP * (widths.len() - 1);
    while widths.iter().sum::<usize>() > available_width
        && let Some(widest) = widths.iter_mut().max()
    {
        *widest -= 1;
    }
    for row in &mut table.rows {
        for (cell, &width) in row.cells.iter_mut().zip(&widths) {
            *cell = truncate_middle(cell, width);
        }
    }
}

/// Joins the first `max_count` of `names` with commas, and counts the rest.
pub fn format_name_list(names: &[String], max_count: usize) -> String {
    let listed = names[..names.len().min(max_count)].join(", ");
    match names.len().saturating_sub(max_count) {
        0 => listed,
        omitted_count => format!("{listed} and {omitted_count} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapped_text_breaks_at_spaces_and_inside_long_words() {
        assert_eq!(wrap_text("a bé cd efghijkl m\n", 5), ["a bé", "cd", "efghi", "jkl", "m\\n"]);
    }

    #[test]
    fn truncated_name_keeps_both_ends() {
        assert_eq!(truncate_middle("scratch-OST0003", 15), "scratch-OST0003");
        assert_eq!(truncate_middle("scratch-OST0003", 10), "scra…T0003");
    }
}
