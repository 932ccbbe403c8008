//! Formats one error finding.

use std::fmt::{self, Display, from_fn};

use kernscope_core::{
    ErrorCode, ErrorFinding, MAX_CODES_PER_SITE, MAX_TOTAL_CODES, Sample, Scalar, Site, SiteKind,
};

use super::checks;
use super::formatting::{
    ColorMode, Escaped, format_count, format_number, format_ranks, format_work_item, write_table,
};

const MAX_SHOWN_SAMPLES: usize = 4;
/// A longer source line is truncated to the text around the macro call.
const MAX_LINE_WIDTH: usize = 160;

fn format_label(error: &ErrorFinding, color_mode: ColorMode) -> impl Display {
    let name = match error.site.kind {
        SiteKind::Check | SiteKind::Assert => error.site.kind.label(),
        _ => &error.described.name,
    };
    color_mode.style_severity(!error.is_warning(), format!("{}[{}]", error.described.severity, Escaped(name)))
}

fn format_action(error: &ErrorFinding) -> String {
    match error.site.kind {
        SiteKind::Check | SiteKind::Assert => format!("`{}` failed", Escaped(&error.described.name)),
        kind if kind.is_automatic() => checks::format_action(&error.site),
        _ => "raised".to_owned(),
    }
}

/// Labels and formats the work item of `sample`, or its block and thread, with every dimension of the launch.
fn format_ids(error: &ErrorFinding, sample: &Sample) -> Vec<(&'static str, String)> {
    // The launch's size may be unknown, but the samples that are shown together have equally many coordinates.
    let shown_samples =
        error.samples.iter().take(MAX_SHOWN_SAMPLES).filter(|other| other.origin == sample.origin);
    let size = shown_samples.fold(sample.origin.size, |size, other| {
        std::array::from_fn(|axis| size[axis].max(other.work_item[axis].saturating_add(1)))
    });
    let Some([block, thread]) = sample.block_and_thread() else {
        return vec![("work item", format_work_item(sample.work_item, size).to_string())];
    };
    let block_size = sample.origin.block.map(u64::from);
    let grid_size = std::array::from_fn(|axis| size[axis].div_ceil(block_size[axis]));
    vec![
        ("block", format_work_item(block, grid_size).to_string()),
        ("thread", format_work_item(thread, block_size).to_string()),
    ]
}

/// Formats the first occurrence of `error` on one line, for live output while the program runs.
pub fn format_error_headline(error: &ErrorFinding, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        write!(
            out,
            "{}: {} at {}:{}",
            format_label(error, color_mode),
            format_action(error),
            Escaped(&error.site.file),
            error.site.line
        )?;
        if let Some(function) = error.kernel.as_deref().or(error.site.function.as_deref()) {
            write!(out, " in `{}`", Escaped(function))?;
        }
        if let Some(sample) = error.samples.first() {
            let ids = format_ids(error, sample).into_iter().map(|(label, id)| format!("{label} {id}"));
            write!(out, " by {}", Vec::from_iter(ids).join(", "))?;
            for (index, (field, value)) in error.described.fields.iter().zip(sample.values()).enumerate() {
                write!(out, "{} {} = {value}", if index == 0 { ":" } else { "," }, Escaped(field))?;
            }
        }
        Ok(())
    })
}

pub fn format_error(error: &ErrorFinding, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        write!(
            out,
            "{}: {} {}",
            format_label(error, color_mode),
            format_action(error),
            format_count(error.count, "time")
        )?;
        match (&error.kernel, &error.site.function) {
            (Some(kernel), function) => {
                write!(out, " in {} of `{}`", format_count(error.launches, "launch"), Escaped(kernel))?;
                let helper = function.as_deref().filter(|function| !kernel.starts_with(function));
                helper.map_or(Ok(()), |helper| write!(out, ", in `{}`", Escaped(helper)))?;
                writeln!(out)?
            }
            (None, Some(function)) => writeln!(out, " in `{}`", Escaped(function))?,
            (None, None) => writeln!(out)?,
        }
        let margin = " ".repeat(error.site.line.to_string().len());
        let note_prefix = color_mode.style_gutter(format!("{margin} =")).to_string();
        write_snippet(out, error, &margin, color_mode)?;
        if !error.ranks.is_empty() {
            writeln!(
                out,
                "{note_prefix} on rank{} {}",
                if error.ranks.len() == 1 { "" } else { "s" },
                format_ranks(error.ranks.iter().copied())
            )?;
        }
        write_samples(out, error, &note_prefix, margin.len())?;
        if let Some((maximum, field)) = error.maximum.zip(error.described.fields.first()) {
            writeln!(out, "{note_prefix} the largest `{}` of all is {maximum}", Escaped(field))?;
        }
        if error.handled_count > 0 {
            writeln!(
                out,
                "{note_prefix} the program handled {} of these",
                format_number(error.handled_count)
            )?;
        }
        if error.code == ErrorCode::Other {
            let total_limit = format_number(MAX_TOTAL_CODES as u64);
            writeln!(
                out,
                "{note_prefix} these codes are wider than 32 bits, or past the limit of {MAX_CODES_PER_SITE} for a launch or a site, or of {total_limit} in all"
            )?;
        }
        if let Some(note) = checks::find_note(error) {
            writeln!(out, "{note_prefix} {note}")?;
        }
        if let Some(help) = &error.described.help {
            writeln!(out, "{note_prefix} help: {}", Escaped(help))?;
        }
        Ok(())
    })
}

fn write_snippet(
    out: &mut fmt::Formatter<'_>,
    error: &ErrorFinding,
    margin: &str,
    color_mode: ColorMode,
) -> fmt::Result {
    let Site { file, line, text, span, .. } = &error.site;
    writeln!(out, "{margin}{} {}:{line}", color_mode.style_gutter("-->"), Escaped(file))?;
    let [start, end] = [span.0, span.1.max(span.0)].map(|offset| text.floor_char_boundary(offset as usize));
    if text.is_empty() {
        return Ok(());
    }
    let window_start = if text.len() > MAX_LINE_WIDTH {
        text.floor_char_boundary(start.saturating_sub(MAX_LINE_WIDTH / 4))
    } else {
        0
    };
    let window_end = text.floor_char_boundary(window_start + MAX_LINE_WIDTH);
    let [before, macro_call, after] =
        [window_start..start, start..end.min(window_end), end.min(window_end)..window_end]
            .map(|part| Escaped(&text[part]).to_string());
    let (leading_ellipsis, trailing_ellipsis) =
        (if window_start > 0 { "…" } else { "" }, if window_end < text.len() { "…" } else { "" });
    let (indent, carets) = (
        " ".repeat(leading_ellipsis.chars().chain(before.chars()).count()),
        "^".repeat(macro_call.chars().count()),
    );
    let gutter = color_mode.style_gutter(format!("{margin} |"));
    writeln!(
        out,
        "{gutter}\n{} {leading_ellipsis}{before}{macro_call}{after}{trailing_ellipsis}",
        color_mode.style_gutter(format!("{line} |"))
    )?;
    writeln!(out, "{gutter} {indent}{}", color_mode.style_severity(!error.is_warning(), carets))
}

fn write_samples(
    out: &mut fmt::Formatter<'_>,
    error: &ErrorFinding,
    note_prefix: &str,
    margin_width: usize,
) -> fmt::Result {
    let Some(first) = error.samples.first() else { return Ok(()) };
    let origin = &first.origin;
    let origin_parts = [
        origin.rank.map(|rank| format!("rank {rank}")),
        origin.launch.map(|launch| format!("launch {launch}")),
        (*origin.host_site != Default::default()).then(|| format!("from {}", Escaped(&origin.host_site))),
    ];
    let origin_parts: Vec<_> = origin_parts.into_iter().flatten().collect();
    if !origin_parts.is_empty() {
        writeln!(out, "{note_prefix} {}", origin_parts.join(", "))?;
    }
    let id_columns = format_ids(error, first).into_iter().map(|(label, _)| label);
    let code = (error.code == ErrorCode::Other).then_some("code");
    let heading = id_columns.chain(code).chain(error.described.fields.iter().map(String::as_str));
    let mut rows = vec![heading.map(String::from).collect::<Vec<_>>()];
    for sample in error.samples.iter().take(MAX_SHOWN_SAMPLES).take_while(|sample| sample.origin == *origin) {
        let id_cells = format_ids(error, sample)
            .into_iter()
            .map(|(_, id)| id)
            .chain(code.map(|_| sample.code().to_string()));
        rows.push(id_cells.chain(sample.values().map(|value| value.to_string())).collect());
    }
    write_table(out, margin_width + 5, 0, &rows)?;
    let omitted_count = error.count.saturating_sub(rows.len() as u64 - 1);
    if omitted_count > 0 {
        write!(out, "{:margin_width$}   … and {} more", "", format_number(omitted_count))?;
        let ranges: Vec<_> =
            (0..error.described.fields.len()).filter_map(|index| format_field_range(error, index)).collect();
        if !ranges.is_empty() {
            write!(
                out,
                "; in the {} retained, {}",
                format_number(error.samples.len() as u64),
                ranges.join(", ")
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Formats the range of the numeric field at `index` over the samples. NaNs are counted apart.
/// Returns `None` if the field is constant.
fn format_field_range(error: &ErrorFinding, index: usize) -> Option<String> {
    let compare = |left: &Scalar, right: &Scalar| {
        let floats = left.float().zip(right.float()).map(|(left, right)| left.total_cmp(&right));
        floats.unwrap_or_else(|| left.integer().cmp(&right.integer()))
    };
    let scalars = || error.samples.iter().filter_map(|sample| sample.values().nth(index)?.scalar());
    let numbers = || scalars().filter(|scalar| !scalar.float().is_some_and(f64::is_nan));
    let (min, max) = (numbers().min_by(compare)?, numbers().max_by(compare)?);
    let field = Escaped(&error.described.fields[index]);
    let range = compare(&min, &max).is_ne().then(|| format!("{field} runs from {min} to {max}"));
    match (scalars().count() - numbers().count()) as u64 {
        0 => range,
        nan_count => {
            let range = range.unwrap_or_else(|| format!("{field} is {min}"));
            Some(format!("{range} apart from {}", format_count(nan_count, "NaN")))
        }
    }
}
