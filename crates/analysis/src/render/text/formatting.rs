//! Formatting of numbers, names and tables for the text output.

use std::fmt::{self, Display, Write, from_fn};

use anstyle::{AnsiColor, Style};

/// The maximum number of entries shown per list. The JSON report has all of them.
pub(crate) const MAX_SHOWN_ENTRIES: usize = 10;

/// Whether to emit ANSI color codes.
#[derive(Clone, Copy, Debug)]
pub struct ColorMode(pub bool);

impl ColorMode {
    pub const PLAIN: Self = Self(false);

    fn apply_color(self, color: AnsiColor, text: impl Display) -> impl Display {
        let style = if self.0 { color.on_default().bold() } else { Style::new() };
        from_fn(move |out| write!(out, "{style}{text}{style:#}"))
    }

    pub(crate) fn style_severity(self, is_error: bool, text: impl Display) -> impl Display {
        self.apply_color(if is_error { AnsiColor::Red } else { AnsiColor::Yellow }, text)
    }

    pub(crate) fn style_gutter(self, text: impl Display) -> impl Display {
        self.apply_color(AnsiColor::Blue, text)
    }
}

/// Displays untrusted text with its control characters and bidirectional overrides escaped.
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut escaped = String::new();
        for c in self.0.to_string().chars() {
            let is_bidi_control = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match c {
                '\t' => escaped += "    ",
                _ if c.is_control() || is_bidi_control => write!(escaped, "{}", c.escape_default())?,
                _ => escaped.push(c),
            }
        }
        out.pad(&escaped)
    }
}

/// `5`, or `(5, 2)` where there is more than one dimension.
pub struct WorkItem(pub [u64; 3]);

impl Display for WorkItem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        format_work_item(self.0, [0; 3]).fmt(out)
    }
}

/// Formats `id` with a coordinate for each dimension of a launch of `size`, which is zeros if it is unknown.
pub fn format_work_item(id: [u64; 3], size: [u64; 3]) -> impl Display {
    let [x, y, z] = id;
    from_fn(move |out| match (1..3).rfind(|&axis| id[axis] > 0 || size[axis] > 1) {
        None => write!(out, "{x}"),
        Some(1) => write!(out, "({x}, {y})"),
        Some(_) => write!(out, "({x}, {y}, {z})"),
    })
}

/// Formats `number` with thousands separators: `1,204`.
pub fn format_number(number: u64) -> String {
    let mut text = number.to_string();
    for index in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(index, ',');
    }
    text
}

/// Formats `number` with the singular or plural of `noun`: `1 launch`, `3 launches`.
pub fn format_count(number: u64, noun: &str) -> String {
    let suffix = match number {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with("ss") => "es",
        _ => "s",
    };
    format!("{} {noun}{suffix}", format_number(number))
}

fn format_with_unit(number: u64, base: f64, units: [&str; 4]) -> String {
    let power = (1..4).take_while(|&power| number as f64 >= base.powi(power)).count();
    format!("{:.*} {}", usize::from(power > 0), number as f64 / base.powi(power as i32), units[power])
}

pub fn format_size(bytes: u64) -> String {
    format_with_unit(bytes, 1024.0, ["B", "KiB", "MiB", "GiB"])
}

pub fn format_duration(nanoseconds: u64) -> String {
    format_with_unit(nanoseconds, 1000.0, ["ns", "µs", "ms", "s"])
}

/// Writes `rows` as a table. The first `left_aligned_count` columns are left-aligned, and the rest are right-aligned.
pub(crate) fn write_table(
    out: &mut fmt::Formatter<'_>,
    indent: usize,
    left_aligned_count: usize,
    rows: &[Vec<String>],
) -> fmt::Result {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| Escaped(cell).to_string()).collect()).collect();
    let get_column_width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(get_column_width).collect();
    for row in &rows {
        let mut line = " ".repeat(indent);
        for (column, cell) in row.iter().enumerate() {
            let padding = " ".repeat(widths[column] - cell.chars().count());
            line.extend(if column < left_aligned_count {
                [cell, &padding, "   "]
            } else {
                [&padding, cell, "   "]
            });
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// Writes the first `MAX_SHOWN_ENTRIES` of `entries`, and the number of the others.
pub(crate) fn write_truncated_list<T>(
    out: &mut fmt::Formatter<'_>,
    mut entries: impl ExactSizeIterator<Item = T>,
    write_entry: impl Fn(&mut fmt::Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    entries.by_ref().take(MAX_SHOWN_ENTRIES).try_for_each(|entry| write_entry(out, entry))?;
    match entries.len() {
        0 => Ok(()),
        omitted_count => writeln!(out, "  … and {} more", format_number(omitted_count as u64)),
    }
}

/// Formats `ranks` as ranges: `0-3, 7`.
pub(crate) fn format_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    const MAX_RANGES: usize = 12;
    let ranks: Vec<u32> = ranks.into_iter().collect();
    let mut ranges = ranks.chunk_by(|previous, next| previous + 1 == *next).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    let listed = ranges.by_ref().take(MAX_RANGES).collect::<Vec<_>>().join(", ");
    if ranges.next().is_some() { format!("{listed}, … ({} in total)", ranks.len()) } else { listed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_numbers_sizes_durations_and_ranks() {
        assert_eq!([0, 999, 1000, 1_234_567].map(format_number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(
            (format_size(3000), format_duration(999), format_duration(1_500_000)),
            ("2.9 KiB".into(), "999 ns".into(), "1.5 ms".into())
        );
        assert_eq!(format_ranks([0, 1, 2, 7]), "0-2, 7");
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(Escaped("é\x1b[2J\r\u{202e}").to_string(), "é\\u{1b}[2J\\r\\u{202e}");
    }
}
