//! Formats one misuse finding.

use std::fmt::{Display, from_fn};

use super::formatting::{ColorMode, Escaped, format_count};
use crate::MisuseFinding;

pub fn format_misuse(misuse: &MisuseFinding, color_mode: ColorMode) -> impl Display {
    from_fn(move |out| {
        let label = color_mode.style_severity(false, format!("misuse[{}]", Escaped(&misuse.name)));
        writeln!(out, "{label}: {}, at {}", format_count(misuse.count, "time"), Escaped(&misuse.host_site))?;
        misuse.explanation.lines().try_for_each(|line| writeln!(out, "  = {}", Escaped(line)))?;
        misuse
            .related_site
            .iter()
            .try_for_each(|site| writeln!(out, "  = the earlier call is at {}", Escaped(site)))
    })
}
