//! Words the findings of automatic checks, and suggests those checks where they would help.

use std::fmt;

use kernscope_core::event::Api;
use kernscope_core::{ErrorFinding, Site};

use super::formatting::Escaped;
use crate::Report;

/// Says what happened at the site of an automatic check. A count may follow.
pub(super) fn format_action(site: &Site) -> String {
    let object = site.get_object().map(|object| format!("`{}`", Escaped(object)));
    let format_object = |default: &str| object.clone().unwrap_or(default.to_owned());
    match &*site.name {
        "OutOfBoundsRead" => format!("read outside {}", format_object("its object")),
        "OutOfBoundsWrite" => format!("wrote outside {}", format_object("its object")),
        "NanResult" => "made a NaN".to_owned(),
        "InfResult" => "made an infinity".to_owned(),
        "NanStore" => format!("stored a NaN in {}", format_object("global memory")),
        "DivisionByZero" => "divided an integer by zero".to_owned(),
        "UninitializedRead" => format!("read an unwritten element of {}", format_object("an object")),
        _ => format!("accessed {} without a check", format_object("memory")),
    }
}

/// Explains a finding whose meaning its samples do not show.
pub(super) fn find_note(error: &ErrorFinding) -> Option<&'static str> {
    (error.site.kind.is_automatic() && error.site.name == "UncheckedAccess").then_some(
        "this is not a bug in the kernel: a check cannot see the access, so it would miss a bug here",
    )
}

/// Names the command to try after a crash in a kernel, or after a run that had no site.
pub(super) fn write_suggestion(out: &mut fmt::Formatter<'_>, report: &Report) -> fmt::Result {
    let coverage = &report.coverage;
    if coverage.has_automatic_sites {
        return Ok(());
    }
    let mut candidates = report.faults.iter().flat_map(|fault| &fault.candidates);
    let (purpose, checks) = if candidates.any(|candidate| candidate.event.command_type.api == Api::OpenCl) {
        ("to find the access that crashed", "bounds")
    } else if coverage.has_opencl_launches
        && coverage.get_site_count() == 0
        && !report.notices.iter().any(|notice| notice.kind.can_hide_errors())
    {
        ("to check kernels that have no macro", "all")
    } else {
        return Ok(());
    };
    writeln!(out, "help: {purpose}, try `kernscope run --check {checks} -- PROGRAM`\n")
}
