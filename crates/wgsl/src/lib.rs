//! The source pass for WGSL, which has no preprocessor.
//!
//! It finds the instrumentation macros in the text, infers their argument types with naga, and generates a function for
//! each site. The automatic checks are added afterwards, to naga's IR.
//!
//! ```
//! let source = "fn fits(row: u32) -> bool { return KS_CHECK(row < 8, row); }";
//! let plain = kernscope_wgsl::forms_off("bin.wgsl", source, &Default::default())?;
//! assert!(!plain.contains("KS_") && !plain.contains("@group"));
//! # Ok::<(), kernscope_wgsl::ShaderError>(())
//! ```
#![warn(missing_docs)]

mod checks;
mod config;
mod entry_points;
mod error;
mod rewrite;
mod scanner;
mod sites;
mod type_inference;

use std::fmt::Write;

pub use checks::{CheckedShader, UncheckedOperation, has_applicable_check};
pub use config::Config;
pub use entry_points::EntryPoint;
pub use error::ShaderError;
use kernscope_core::{Catalog, SiteTable, layout};
pub use rewrite::RewrittenShader;
use scanner::{MacroKind, Source};

/// The output of [`instrument_shader`]: WGSL, and the metadata needed to run it and decode its records.
pub struct InstrumentedShader {
    /// The instrumented WGSL, with the channel's device code appended.
    pub shader: RewrittenShader,
    /// The sites that the shader's records refer to by number.
    pub table: SiteTable,
    /// The entry points that need the channel's bind group.
    pub entry_points: Vec<EntryPoint>,
    /// Whether the source invokes any of the `KS_HAS_ERROR` macros.
    pub uses_has_error: bool,
    /// The replacement for `shader` and `table` that also has the automatic checks, or the reason why they could not be
    /// added. `None` if no check that applies to WGSL is enabled.
    pub checked: Option<Result<CheckedShader, String>>,
}

fn generate_catalog_constants(catalog: &Catalog) -> String {
    catalog.constants().map(|(name, code)| format!("const {name} = {code};\n")).collect()
}

/// Returns plain WGSL with instrumentation disabled and line numbers preserved. `KS_CHECK` becomes its condition,
/// `KS_SHOW` and the `KS_HAS_ERROR` macros become `false`, and the other macros are removed.
pub fn forms_off(name: &str, text: &str, catalog: &Catalog) -> Result<String, ShaderError> {
    disable_instrumentation(name, text, catalog).map(|shader| shader.text)
}

/// Like [`forms_off`], but also returns the source map to `text`.
pub fn disable_instrumentation(
    name: &str,
    text: &str,
    catalog: &Catalog,
) -> Result<RewrittenShader, ShaderError> {
    let source = Source::from_text(name, text)?;
    let mut shader = RewrittenShader::from_source(&source, &[], &rewrite::write_disabled_macro);
    if !source.invocations.is_empty() {
        shader.append_text(rewrite::DISABLED_CHECK_FUNCTION);
    }
    shader.append_text(&generate_catalog_constants(catalog));
    Ok(shader)
}

/// Rewrites the macros in the WGSL `text` to write to the channel. `name` is the file name in reports.
pub fn instrument_shader(
    name: &str,
    text: &str,
    config: &mut Config,
) -> Result<InstrumentedShader, ShaderError> {
    let (source, constants) = (Source::from_text(name, text)?, generate_catalog_constants(config.catalog));
    let typed = type_inference::infer_types(&source, &constants)?;
    let (entry_points, insertions) = entry_points::prepare_entry_points(&source, &typed, config)?;
    let sites = sites::SiteFunctions::generate(&source, &typed, config)?;
    let mut shader =
        RewrittenShader::from_source(&source, &insertions, &|writer, index| sites.write_call(writer, index));
    let mut prelude =
        format!("\n{constants}{}const KS_GROUP = {}u;\n", rewrite::DISABLED_CHECK_FUNCTION, config.group);
    for (name, value) in layout::CONSTANTS {
        writeln!(prelude, "const KS_{name} = {value}u;").ok();
    }
    shader.append_text(&(prelude + include_str!("../device/channel.wgsl") + &sites.functions));
    let uses_has_error =
        source.invocations.iter().any(|invocation| matches!(invocation.kind, MacroKind::HasError { .. }));
    let checked = has_applicable_check(config.checks)
        .then(|| checks::add_checks(&source, &shader, sites.table.clone(), config));
    Ok(InstrumentedShader { shader, table: sites.table, entry_points, uses_has_error, checked })
}
