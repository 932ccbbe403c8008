//! Parses the `[[suppress]]` tables of the config file.

use std::path::Path;

use kernscope_capture::{FindingKind, Suppression};
use kernscope_runtime::format_with_location;
use serde::Deserialize;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SuppressTable {
    finding: String,
    #[serde(rename = "match")]
    glob: String,
    #[serde(default)]
    reason: String,
}

fn to_suppression(SuppressTable { finding, glob, reason }: SuppressTable) -> Result<Suppression, String> {
    // `--fail-on` has the plurals.
    let label = finding.trim().to_lowercase();
    let is_named = |kind: &FindingKind| kind.get_label() == label.strip_suffix('s').unwrap_or(&label);
    let Some(finding) = FindingKind::ALL.into_iter().find(is_named) else {
        let labels = FindingKind::ALL.map(FindingKind::get_label).join(", ");
        return Err(format!("`finding` is `{finding}`, and must be one of {labels}"));
    };

    let glob = glob.trim().to_owned();
    glob::Pattern::new(&glob)
        .map_err(|error| format!("`match`: `{glob}` is not a valid glob: {}", error.msg))?;
    Ok(Suppression { finding, glob, reason })
}

/// `text` is the contents of `path`.
pub fn parse_suppressions(path: &Path, text: &str) -> Result<Vec<Suppression>, String> {
    #[derive(Deserialize)]
    struct SuppressionFile {
        #[serde(default)]
        suppress: Vec<Spanned<SuppressTable>>,
    }
    let file: SuppressionFile = toml::from_str(text).map_err(|error| {
        let hint = if error.message().contains("expected a sequence") { "; write [[suppress]]" } else { "" };
        format_with_location(path, text, error.span(), format!("{}{hint}", error.message()))
    })?;
    let convert_table = |table: Spanned<SuppressTable>| {
        let span = table.span();
        to_suppression(table.into_inner())
            .map_err(|error| format_with_location(path, text, Some(span), error))
    };
    file.suppress.into_iter().map(convert_table).collect()
}
