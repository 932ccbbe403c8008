//! Parses the error catalog in `kernscope.toml`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use kernscope_core::{Catalog, CatalogEntry};
use serde::Deserialize;
use toml::Spanned;

/// Reads the file at `path`. The error message includes `path`.
pub fn read_text_file(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// Prefixes `message` with `path`, and with the number of the line in `text` where the byte range `span` starts.
pub fn format_with_location(
    path: &Path,
    text: &str,
    span: Option<Range<usize>>,
    message: impl Display,
) -> String {
    let line = span
        .map(|span| format!(":{}", 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()));
    format!("{}{}: {message}", path.display(), line.unwrap_or_default())
}

/// Parses the `[errors.Name]` tables in `text`, the contents of `path`. Other keys belong to the CLI and are ignored.
pub fn parse_catalog(path: &Path, text: &str) -> Result<Catalog, String> {
    #[derive(Deserialize)]
    struct CatalogFile {
        #[serde(default)]
        errors: BTreeMap<String, Spanned<CatalogEntry>>,
    }
    let file: CatalogFile = toml::from_str(text)
        .map_err(|error| format_with_location(path, text, error.span(), error.message()))?;
    let (mut catalog, mut tables) = (Catalog::default(), Vec::from_iter(file.errors));
    tables.sort_by_key(|(_, entry)| entry.span().start);
    for (name, entry) in tables {
        let span = entry.span();
        catalog
            .insert(&name, entry.into_inner())
            .map_err(|error| format_with_location(path, text, Some(span), error))?;
    }
    Ok(catalog)
}
