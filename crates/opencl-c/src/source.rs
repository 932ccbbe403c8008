//! A source with all its included files, so that it can be rebuilt later or in another process.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Component, Path};

use kernscope_core::Settings;
use serde::{Deserialize, Serialize};

use crate::encoding::{decode_text, encode_path};
use crate::splicing::SplicedText;

/// The maximum size of a translation unit, with its included files.
pub(crate) const MAX_SOURCE_BYTES: usize = 32 << 20;

/// Its text, options and paths are in the representation of [`decode_text`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The name shown in reports.
    pub name: String,
    pub(crate) text: String,
    pub options: String,
    /// The headers given to `clCompileProgram`, by name.
    pub(crate) headers: BTreeMap<String, String>,
    /// Every include path that was tried, with its contents at the first read.
    pub(crate) included_files: BTreeMap<String, Option<String>>,
    /// Whether the last pass found an instrumentation macro or `kernscope.h`, or had automatic checks.
    pub(crate) uses_instrumentation_macros: bool,
    pub(crate) uses_builtin_assert: bool,
    #[serde(skip)]
    pub(crate) needs_validation: bool,
    /// The names under which the last pass provided `kernscope.h`, because no such file exists.
    #[serde(skip)]
    pub(crate) kernscope_header_names: BTreeSet<String>,
}

impl Source {
    pub fn new(name: &str, text: &[u8], options: impl AsRef<[u8]>) -> Self {
        Self {
            name: name.to_owned(),
            text: decode_text(text),
            options: decode_text(options.as_ref()),
            ..Self::default()
        }
    }

    /// Adds a header that takes precedence over files. If several have the same `name`, the first is used.
    pub fn add_header(&mut self, name: &str, text: &[u8]) {
        self.headers.entry(name.into()).or_insert_with(|| decode_text(text));
    }

    /// Removes each supplied header for which the working directory has a different file of the same name, if
    /// `prefers_file` returns true for that name.
    pub fn remove_shadowed_headers(&mut self, mut prefers_file: impl FnMut(&str) -> bool) {
        let mut headers = std::mem::take(&mut self.headers);
        headers.retain(|name, text| {
            !(self.read_file(&format!("./{name}")).is_some_and(|file_text| file_text != text)
                && prefers_file(name))
        });
        self.headers = headers;
    }

    pub(crate) fn find_supplied_header(&self, name: &str) -> Option<(&str, &str)> {
        fn iter_components(path: &str) -> impl Iterator<Item = Component<'_>> {
            Path::new(path).components().filter(|component| *component != Component::CurDir)
        }
        let (name, text) =
            self.headers.iter().find(|header| iter_components(header.0).eq(iter_components(name)))?;
        Some((name, text))
    }

    /// Whether the driver may reject the original source although it accepts the output of the last pass. If so, the
    /// result of [`disable_instrumentation`](crate::disable_instrumentation) must be built first.
    pub fn needs_validation(&self) -> bool {
        self.needs_validation
    }

    /// The header names that must resolve to `kernscope.h` when instrumentation is disabled.
    pub fn get_kernscope_header_names(&self) -> &BTreeSet<String> {
        &self.kernscope_header_names
    }

    /// The text as the application gave it.
    pub fn get_text(&self) -> &str {
        &self.text
    }

    /// Whether the source needs Kernscope to build, judging by the text that the last pass processed.
    pub fn uses_kernscope(&self) -> bool {
        self.uses_instrumentation_macros || self.uses_builtin_assert
    }

    /// Whether the text read so far contains a possible instrumentation macro.
    pub fn may_use_kernscope(&self, settings: &Settings) -> bool {
        !settings.checks.is_empty()
            || ["KS_", "kernscope.h", "assert"]
                .into_iter()
                .chain(settings.printf.then_some("printf"))
                .any(|prefix| self.has_identifier_prefix(prefix))
    }

    /// Whether any text read so far has an identifier that starts with `prefix`. `BLOCKS_X` does not match `KS_`.
    pub fn has_identifier_prefix(&self, prefix: &str) -> bool {
        let is_identifier_start = |before: &str| {
            before.ends_with("-D") || !before.ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        };
        let included = self.included_files.values().flatten();
        [&self.text, &self.options]
            .into_iter()
            .chain(self.headers.values())
            .chain(included)
            .map(|text| SplicedText::new(text, true).text)
            .any(|text| text.match_indices(prefix).any(|(offset, _)| is_identifier_start(&text[..offset])))
    }

    pub(crate) fn read_file(&mut self, path: &str) -> Option<&str> {
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(encode_path(path))
                .ok()?
                .take(MAX_SOURCE_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
                .ok()?;
            Some(decode_text(&bytes))
        };
        self.included_files.entry(path.to_owned()).or_insert_with(read).as_deref()
    }
}
