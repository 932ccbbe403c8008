//! Formats two item traces side by side.

use std::fmt::{self, Display, from_fn};

use super::formatting::{ColorMode, Escaped, format_count, format_number, write_table};
use super::snapshot_diff::write_snapshot_diff;
use crate::diff::{Diff, Divergence, ItemRecord};

fn format_step(step: Option<ItemRecord>) -> String {
    let Some(step) = step else { return "-".to_owned() };
    let values = step.site.fields.iter().zip(step.values()).map(|(field, value)| format!(" {field}={value}"));
    step.site.name.clone() + &values.collect::<String>()
}

fn write_divergence(out: &mut fmt::Formatter<'_>, divergence: &Divergence) -> fmt::Result {
    let rank = divergence.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
    write!(
        out,
        "item {}{rank} first diverges at stage `{}`",
        divergence.item,
        Escaped(divergence.get_stage())
    )?;
    let [left, right] =
        divergence.get_values().map(|value| value.map_or("missing".to_owned(), |value| value.to_string()));
    match divergence.get_field_name() {
        Some(field) => writeln!(out, ": {} is {left} on the left and {right} on the right", Escaped(field))?,
        None => writeln!(out, ": the record is missing on one side")?,
    }
    let format_omitted_row = |record_count: usize| {
        (record_count > 0)
            .then(|| vec![String::new(), format!("… {}", format_count(record_count as u64, "record"))])
    };
    let mut rows = vec![["", "left", "right"].map(String::from).to_vec()];
    rows.extend(format_omitted_row(divergence.context.start));
    for position in divergence.context.clone() {
        let [left, right] =
            divergence.item_traces.each_ref().map(|item_trace| format_step(item_trace.get_record(position)));
        rows.push(vec![if position == divergence.position { ">" } else { "" }.to_owned(), left, right]);
    }
    rows.extend(format_omitted_row(divergence.length - divergence.context.end));
    write_table(out, 1, 3, &rows)?;
    if divergence.has_concurrent_threads {
        writeln!(
            out,
            "  = several host threads traced this item in one phase, and no interleaving was found that fits both runs\n  \
             = help: call `kernscope_host_phase` or `host::phase` between steps, to order their records"
        )?;
    }
    Ok(())
}

pub fn format_diff(diff: &Diff, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        if let Some(snapshots) = &diff.snapshots {
            write_snapshot_diff(out, snapshots, color_mode)?;
            if diff.item_count > 0 {
                writeln!(out)?;
            }
        }
        match &diff.first_divergence {
            None if diff.item_count == 0 && diff.snapshots.is_some() => {}
            None => writeln!(out, "the traces of {} agree", format_count(diff.item_count, "item"))?,
            Some(first) => {
                let items = format_count(diff.item_count, "item");
                writeln!(
                    out,
                    "{}: {} of {items}\n",
                    color_mode.style_severity(true, "differ"),
                    format_number(diff.differing_item_count)
                )?;
                write_divergence(out, first)?;
                writeln!(out)?;
                let mut rows = vec![vec!["stage".to_owned(), "diverging items".to_owned()]];
                rows.extend(
                    diff.divergences_by_stage
                        .iter()
                        .map(|(stage, items)| vec![stage.clone(), format_number(*items)]),
                );
                write_table(out, 0, 1, &rows)?;
            }
        }
        if diff.interleaved_item_count > 0 {
            writeln!(
                out,
                "\nfor {}, host threads divided the same records differently; only a phase orders records across threads",
                format_count(diff.interleaved_item_count, "agreeing item")
            )?;
        }
        if !diff.error_counts.is_empty() {
            writeln!(out)?;
            let mut rows = vec![["error whose count differs", "left", "right"].map(String::from).to_vec()];
            let format_row = |(name, [left, right]): (&String, &[u64; 2])| {
                vec![name.clone(), format_number(*left), format_number(*right)]
            };
            rows.extend(diff.error_counts.iter().map(format_row));
            write_table(out, 0, 1, &rows)?;
        }
        Ok(())
    })
}
