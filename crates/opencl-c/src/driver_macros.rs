//! Queries about the driver's preprocessor, which probe programs answer.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Component;

use crate::PassError;
use crate::encoding::{decode_text, encode_path};

/// Builds a source with the given options, and returns `CL_PROGRAM_KERNEL_NAMES` or the error message. Both arguments
/// must go through [`encode_text`](crate::encode_text).
pub type Probe<'a> = &'a mut dyn FnMut(&str, &str) -> Result<String, String>;

const PROBE_PREAMBLE: &str =
    "#pragma clang diagnostic ignored \"-Weverything\"\nkernel void ks_probe(global int *p) {}\n";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Query {
    /// The value of the condition of an `#if`.
    Condition(String),
    /// Whether the driver compiles the text after a NUL. It sorts after the conditions, which it could cut off.
    ReadsPastNul,
    /// Whether a `-I` directory is searched for this header before the working directory.
    PrefersIncludeDirectory(String),
}

#[derive(Default)]
pub(crate) struct DriverConditions {
    pub results: BTreeMap<Query, bool>,
    /// Queries whose result was assumed.
    pub required: BTreeSet<Query>,
    /// Conditions that may be reached under other assumptions, and cost nothing to add to the same probe.
    speculative: BTreeSet<Query>,
    /// Whether a different result might include text that has not been read.
    pub has_skipped_include: bool,
}

fn generate_marker_kernel(index: usize) -> String {
    format!("kernel void ks_yes_{index}(global int *p) {{}}\n")
}

/// Includes `name` with a `-I` directory in which that header defines a marker kernel.
fn probe_include_order(name: &str, options: &str, probe: Probe) -> std::io::Result<bool> {
    let relative_path = encode_path(name);
    if !relative_path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(std::io::Error::other("the name refers to a parent directory"));
    }

    let directory = tempfile::tempdir()?;
    let path = directory.path().join(relative_path);
    std::fs::create_dir_all(path.parent().unwrap_or(directory.path()))?;
    std::fs::write(path, generate_marker_kernel(0))?;

    let options = format!("{options} -I {}", decode_text(directory.path().as_os_str().as_bytes()));
    // The header in the working directory need not compile by itself.
    let names = probe(&format!("{PROBE_PREAMBLE}#include <{name}>\n"), &options).unwrap_or_default();
    Ok(names.contains("ks_yes_0"))
}

/// Whether the driver derives exactly these macro `definitions` from `options`.
pub(crate) fn probe_definitions(definitions: &[(String, String)], options: &str, probe: Probe) -> bool {
    let mut text = format!("{PROBE_PREAMBLE}#pragma clang diagnostic error \"-Wmacro-redefined\"\n");
    for (signature, body) in definitions {
        let name = signature.split('(').next().unwrap_or(signature);
        text += &format!("#ifndef {name}\n#error undefined\n#endif\n#define {signature} {body} /**/\n");
    }

    // `-w` would suppress the diagnostic.
    probe(&text, &Vec::from_iter(options.split(' ').filter(|option| *option != "-w")).join(" ")).is_ok()
}

impl DriverConditions {
    /// Returns the driver's result for `query`, or queues it and returns `None` if it has not been probed.
    pub fn get_result(&mut self, query: Query) -> Option<bool> {
        let result = self.results.get(&query).copied();
        if result.is_none() {
            self.required.insert(query);
        }
        result
    }

    pub fn query_condition(&mut self, condition: String) -> Option<bool> {
        self.get_result(Query::Condition(condition))
    }

    pub fn add_speculative_condition(&mut self, condition: String) {
        let query = Query::Condition(condition);
        if !self.results.contains_key(&query) {
            self.speculative.insert(query);
        }
    }

    pub fn run_probe(&mut self, options: &str, probe: Probe) -> Result<(), PassError> {
        self.speculative.append(&mut self.required);
        let mut text = PROBE_PREAMBLE.to_owned();
        let mut batched_queries = Vec::new();
        for query in std::mem::take(&mut self.speculative) {
            let marker_kernel = generate_marker_kernel(batched_queries.len());
            match &query {
                Query::Condition(condition) => text += &format!("#if {condition}\n{marker_kernel}#endif\n"),
                Query::ReadsPastNul => text += &format!("\0\n{marker_kernel}"),
                Query::PrefersIncludeDirectory(name) => {
                    let result = probe_include_order(name, options, probe).map_err(|error| {
                        PassError(format!("cannot probe which `{name}` the driver includes: {error}"))
                    })?;
                    self.results.insert(query, result);
                    continue;
                }
            }
            batched_queries.push(query);
        }
        if batched_queries.is_empty() {
            return Ok(());
        }

        let names = probe(&text, options)
            .map_err(|reason| PassError(format!("cannot probe the driver's macros: {reason}")))?;
        let true_indices: BTreeSet<usize> =
            names.split(';').filter_map(|name| name.strip_prefix("ks_yes_")?.parse().ok()).collect();
        self.results.extend(
            batched_queries
                .into_iter()
                .enumerate()
                .map(|(index, query)| (query, true_indices.contains(&index))),
        );
        Ok(())
    }
}
