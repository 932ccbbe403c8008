//! Validates the user's shader with naga, and infers the types of the instrumentation macros' arguments.
//!
//! Each value is wrapped in a `select` that cannot be constant-folded, which is then found by its offset in the text.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;

use kernscope_core::{ScalarType, SiteKind, ValueType};
use naga::valid::{Capabilities, FunctionInfo, ModuleInfo, ValidationFlags, Validator};
use naga::{Expression, Module, ScalarKind, TypeInner};

use crate::ShaderError;
use crate::rewrite::{DISABLED_CHECK_FUNCTION, RewrittenShader, Writer, write_disabled_macro};
use crate::scanner::{MacroKind, Source};

const PROBE_DECLARATIONS: &str = "var<private> ks_probe: bool;\nfn ks_probed(holds: bool, values: bool) -> bool { return holds & values & ks_probe; }\n";

pub struct TypedModule {
    pub module: Module,
    pub info: ModuleInfo,
    /// The types of each invocation's typed arguments. `None` where naga has eliminated the code as dead.
    pub types: Vec<Option<Vec<ValueType>>>,
}

impl TypedModule {
    pub fn can_reach_macro(&self, entry: &FunctionInfo) -> bool {
        let mut globals = self.module.global_variables.iter();
        globals
            .any(|(handle, global)| global.name.as_deref() == Some("ks_probe") && !entry[handle].is_empty())
    }
}

/// For each invocation, the offsets of the `select`s around its values.
type ProbeOffsets = RefCell<Vec<Vec<usize>>>;

fn write_probe(writer: &mut Writer, index: usize, probes: &ProbeOffsets) {
    let (invocation, recurse) =
        (&writer.source.invocations[index], |writer: &mut Writer, index| write_probe(writer, index, probes));
    writer.write_generated(invocation.span.start, "ks_probed(");
    match invocation.kind {
        MacroKind::Site(SiteKind::Check | SiteKind::Assert) => {
            writer.copy_source(invocation.arguments[0].clone(), &recurse)
        }
        _ => writer.write_generated(invocation.span.start, "true"),
    }
    writer.write_generated(invocation.span.start, ", true");
    for value in invocation.get_typed_arguments() {
        writer.write_generated(value.start, " & all((");
        writer.copy_source(value.clone(), &recurse);
        writer.write_generated(value.start, ") == ");
        probes.borrow_mut()[index].push(writer.get_offset());
        for text in ["select(", ", "] {
            writer.write_generated(value.start, text);
            writer.copy_source(value.clone(), &write_disabled_macro);
        }
        writer.write_generated(value.start, ", ks_probe))");
    }
    writer.write_generated(invocation.span.start, ")");
}

pub fn to_value_type(inner: &TypeInner) -> Option<ValueType> {
    let (size, scalar) = inner.vector_size_and_scalar()?;
    let scalar = match (scalar.kind, scalar.width) {
        (ScalarKind::Bool, _) => ScalarType::Bool,
        (ScalarKind::Sint, 2) => ScalarType::I16,
        (ScalarKind::Uint, 2) => ScalarType::U16,
        (ScalarKind::Sint, 4) => ScalarType::I32,
        (ScalarKind::Uint, 4) => ScalarType::U32,
        (ScalarKind::Sint, 8) => ScalarType::I64,
        (ScalarKind::Uint, 8) => ScalarType::U64,
        (ScalarKind::Float, 2) => ScalarType::F16,
        (ScalarKind::Float, 4) => ScalarType::F32,
        (ScalarKind::Float, 8) => ScalarType::F64,
        _ => return None,
    };
    ValueType::new(scalar, size.map_or(1, |size| size as u8))
}

pub fn infer_types(source: &Source, constants: &str) -> Result<TypedModule, ShaderError> {
    let probes = ProbeOffsets::new(vec![Vec::new(); source.invocations.len()]);
    let mut shader =
        RewrittenShader::from_source(source, &[], &|writer, index| write_probe(writer, index, &probes));
    shader.append_text(&format!("{DISABLED_CHECK_FUNCTION}{PROBE_DECLARATIONS}{constants}"));
    let probes = probes.into_inner();
    let make_error = |span: Option<naga::Span>, message: String| {
        let offset = span.and_then(|span| span.to_range()).map(|range| range.start);
        // An error in the value itself is reported at its first copy, before the `select`.
        let is_type_error = offset.is_some_and(|offset| {
            probes.iter().flatten().any(|&select| (select..=select + "select(".len()).contains(&offset))
        });
        shader.make_error(
            offset,
            if is_type_error {
                "an instrumentation macro's value must be a scalar or a vector"
            } else {
                &message
            },
        )
    };
    let module = naga::front::wgsl::parse_str(&shader.text).map_err(|error| {
        let labels =
            error.labels().map(|(_, label)| label).chain(error.notes()).filter(|text| !text.is_empty());
        make_error(
            error.labels().next().map(|(span, _)| span),
            Vec::from_iter([error.message()].into_iter().chain(labels)).join("; "),
        )
    })?;
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map_err(|error| {
            let causes = std::iter::successors(Some(error.as_inner() as &dyn Error), |&cause| cause.source());
            make_error(
                error.spans().last().map(|(span, _)| *span),
                Vec::from_iter(causes.map(ToString::to_string)).join(": "),
            )
        })?;

    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = module
        .entry_points
        .iter()
        .enumerate()
        .map(|(index, entry)| (&entry.function, info.get_entry_point(index)));
    let mut selects = HashMap::new();
    for (function, function_info) in functions.chain(entries) {
        for (handle, _) in function
            .expressions
            .iter()
            .filter(|(_, expression)| matches!(expression, Expression::Select { .. }))
        {
            let start = function.expressions.get_span(handle).to_range().map(|range| range.start);
            selects.extend(start.zip(to_value_type(function_info[handle].ty.inner_with(&module.types))));
        }
    }
    let types = probes
        .iter()
        .map(|values| values.iter().map(|select| selects.get(select).copied()).collect())
        .collect();
    Ok(TypedModule { module, info, types })
}
