//! The automatic checks `bounds`, `nan` and `div`. WGSL zero-initializes all memory, so `uninit` has no sites.
//!
//! They are added to naga's IR, in which types and evaluation order are explicit. `analysis` plans the edits, and
//! `generator` writes a WGSL function for each check. The text is parsed again with those functions, and `transform`
//! inserts the calls.

mod access;
mod analysis;
mod call_graph;
mod generator;
mod plan;
mod transform;

use std::error::Error;

use kernscope_core::{Checks, SiteTable};
use naga::Module;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

use crate::scanner::Source;
use crate::{Config, RewrittenShader};

/// A shader with both its instrumentation macros and the automatic checks.
pub struct CheckedShader {
    /// The validated module, ready to compile.
    pub module: Module,
    /// The sites of the macros, followed by those of the checks.
    pub table: SiteTable,
    /// The operations to which an enabled check applies, but could not be added.
    pub unchecked: Vec<UncheckedOperation>,
}

/// An operation that runs without its automatic check.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UncheckedOperation {
    /// The line number in the user's source, starting at 1.
    pub line: u32,
    /// Why the operation has no check.
    pub reason: &'static str,
}

/// Whether any of `checks` applies to WGSL.
pub fn has_applicable_check(checks: Checks) -> bool {
    checks.bounds || checks.nan || checks.div
}

fn validate_module(module: &Module) -> Result<ModuleInfo, String> {
    Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).map_err(|error| {
        let causes = std::iter::successors(Some(error.as_inner() as &dyn Error), |&cause| cause.source());
        Vec::from_iter(causes.map(ToString::to_string)).join(": ")
    })
}

fn parse_module(text: &str) -> Result<(Module, ModuleInfo), String> {
    let module = naga::front::wgsl::parse_str(text).map_err(|error| error.message().to_owned())?;
    validate_module(&module).map(|info| (module, info))
}

/// Adds `config.checks` to `shader`, which is `source` with its macros instrumented as the sites of `table`.
pub(crate) fn add_checks(
    source: &Source,
    shader: &RewrittenShader,
    table: SiteTable,
    config: &mut Config,
) -> Result<CheckedShader, String> {
    let (module, info) = parse_module(&shader.text)?;
    let mut generator = generator::Generator::new(table, config);
    let (plans, unchecked) = analysis::plan_module(source, shader, &module, &info, &mut generator)?;
    let (table, functions) = generator.finish();

    // A callee must precede its callers in the IR, and naga keeps the order of declarations that are independent.
    let (directives, declarations) = shader.text.split_at(source.find_first_declaration());
    let (mut module, info) = parse_module(&format!("{directives}{functions}{declarations}"))?;
    transform::apply_plans(&mut module, &info, plans);
    validate_module(&module)?;

    Ok(CheckedShader { module, table, unchecked })
}
