//! The automatic checks of `--check`. They rewrite a unit's tokens, before its instrumentation macros are expanded.
//!
//! Each pointer is paired with the object that it was derived from: in a second variable, in a hidden parameter of a
//! function, or in one that the host sets for a kernel.

mod builtins;
mod call_graph;
mod code;
mod parser;
mod rewriter;
mod syntax;

use std::collections::BTreeMap;

use bumpalo::Bump;
use call_graph::CallGraph;
use kernscope_core::{Checks, Settings};
use rewriter::PointerFacts;
use syntax::{AddressSpace, SyntaxTree};

use crate::functions::UnitStructure;
use crate::preprocess::PreprocessedUnit;
use crate::record::RecordWriter;
use crate::{
    EXTENT_IS_BUFFER, EXTENT_IS_UNTRACKED, InstrumentedProgram, PassError, PointerParameter,
    SHADOW_HEADER_BYTES,
};

/// What the rest of the pass must provide for the checks.
#[derive(Default)]
pub(crate) struct CheckRequirements<'a> {
    pub site_functions: Vec<&'a str>,
    pub record_writers: Vec<RecordWriter>,
    /// The macros that must precede all device code.
    pub definitions: String,
    /// The functions that the checks call.
    pub device_code: String,
}

fn list_pointer_parameters(trees: &[SyntaxTree]) -> BTreeMap<String, Vec<PointerParameter>> {
    let mut kernels = BTreeMap::new();
    for tree in trees {
        for kernel in tree.functions.iter().filter(|function| function.is_kernel && function.body.is_some()) {
            let describe_parameter = |(index, &variable): (u32, &usize)| {
                let variable = &tree.variables[variable];
                let is_local = variable.value_type.get_pointee_space()? == AddressSpace::Local;
                Some(PointerParameter { index, name: variable.name.to_owned(), is_local })
            };
            let parameters = (0..).zip(&kernel.parameters).filter_map(describe_parameter).collect();
            kernels.insert(kernel.name.to_owned(), parameters);
        }
    }
    kernels
}

fn add_device_code(requirements: &mut CheckRequirements, checks: Checks, has_kernel_versions: bool) {
    requirements.definitions = format!(
        "#define KS_EXTENT_IS_BUFFER {EXTENT_IS_BUFFER}ul\n#define KS_EXTENT_IS_UNTRACKED {EXTENT_IS_UNTRACKED}ul\n\
         #define KS_SHADOW_HEADER_BYTES {SHADOW_HEADER_BYTES}\n{}",
        if has_kernel_versions { "#define KS_HAS_KERNEL_VERSIONS\n" } else { "" }
    );
    let headers = [
        (true, include_str!("../../device/checks.h")),
        (has_kernel_versions, include_str!("../../device/ranges.h")),
        (checks.uninit, include_str!("../../device/shadows.h")),
        (checks.nan || checks.div, include_str!("../../device/arithmetic.h")),
    ];
    requirements
        .device_code
        .extend(headers.into_iter().filter_map(|(is_used, text)| is_used.then_some(text)));
}

/// Adds the checks of `settings` to `units`, and returns a program with their sites. On failure, `units` is unchanged.
/// `is_validated` says that the driver also compiles the original text.
pub(crate) fn add_checks<'a>(
    arena: &'a Bump,
    units: &mut [PreprocessedUnit<'a>],
    settings: &Settings,
    is_validated: bool,
) -> Result<(InstrumentedProgram, CheckRequirements<'a>), PassError> {
    let parse = |unit| parser::parse_unit(unit, &UnitStructure::from_tokens(&unit.tokens));
    let trees = units.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let call_graph = CallGraph::new(units, &trees);

    let rewrite_units = |facts| {
        let mut output = rewriter::Output { facts, ..rewriter::Output::default() };
        let rewrite = |(unit, tree)| {
            rewriter::rewrite_unit(unit, tree, &call_graph, settings, is_validated, &mut output)
        };
        let codes = units.iter().zip(&trees).map(rewrite).collect::<Result<Vec<_>, _>>()?;
        Ok::<_, PassError>((codes, output))
    };
    // Each fact adds code to accesses, including those that were rewritten before it was found.
    let (codes, mut output) = match rewrite_units(PointerFacts::default())? {
        (_, output) if output.facts != PointerFacts::default() => rewrite_units(output.facts)?,
        result => result,
    };

    for (unit, code) in units.iter_mut().zip(codes) {
        unit.tokens = code::convert_to_tokens(arena, &code, &unit.tokens);
    }
    output.program.checks = settings.checks;
    output.program.pointer_parameters = list_pointer_parameters(&trees);
    add_device_code(&mut output.requirements, settings.checks, output.has_kernel_versions);
    Ok((output.program, output.requirements))
}
