//! Finds the operations that the enabled checks apply to, and plans an edit for each.

use std::ops::Range;

use kernscope_core::{AutomaticError, ScalarType, Site, ValueType};
use naga::common::wgsl::TryToWgsl;
use naga::proc::ExpressionKindTracker;
use naga::valid::ModuleInfo;
use naga::{
    AddressSpace, Arena, ArraySize, BinaryOperator, Expression, Handle, Literal, MathFunction, Module,
    ShaderStage, Span, Statement, TypeInner,
};

use super::UncheckedOperation;
use super::access::{Subscript, TypedFunction};
use super::call_graph::{find_reachable_functions, list_statements};
use super::generator::{FloatExpression, FloatOperation, Generator, is_float};
use super::plan::{Call, ExpressionEdit, FunctionPlan, Guard, ModulePlan, Operand, StatementEdit};
use crate::RewrittenShader;
use crate::scanner::Source;
use crate::type_inference::to_value_type;

/// The test of a stored value is unrolled, so its size is limited.
const MAX_STORED_FLOATS: usize = 64;

const UNSUPPORTED_STAGE: &str = "reachable from a stage other than compute and fragment";
const TEXTURE_ACCESS: &str = "texture access";
const BINDING_ARRAY: &str = "access through a binding array";
const POINTER_ARGUMENT: &str = "element passed by pointer";
const MATRIX_OPERATION: &str = "matrix built-in";
const LARGE_STORE: &str = "store of more than 64 floats";
const MISSING_INT64: &str = "f64 without `Features::SHADER_INT64`";

pub fn plan_module(
    source: &Source,
    shader: &RewrittenShader,
    module: &Module,
    info: &ModuleInfo,
    generator: &mut Generator,
) -> Result<(ModulePlan, Vec<UncheckedOperation>), String> {
    // Only these stages always have the channel's bind group, and the launch that it describes.
    let can_report = |stage| matches!(stage, ShaderStage::Compute | ShaderStage::Fragment);
    let reachable = find_reachable_functions(module, |_| true);
    let excluded = find_reachable_functions(module, |stage| !can_report(stage));

    let helpers = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = module.entry_points.iter().enumerate();
    let entries = entries.map(|(index, entry)| (&entry.function, info.get_entry_point(index)));
    let mut plans = ModulePlan::new();
    let mut unchecked = Vec::new();
    for (function, info) in helpers.chain(entries) {
        let name = function.name.as_deref().unwrap_or_default();
        if reachable.contains(name) && source.has_function(name) {
            let mut planner = Planner {
                source,
                shader,
                typed: TypedFunction { module, function, info },
                can_report: !excluded.contains(name),
                generator,
                unchecked: &mut unchecked,
            };
            plans.insert(name.to_owned(), planner.plan_function()?);
        }
    }

    unchecked.sort_by_key(|operation| operation.line);
    Ok((plans, unchecked))
}

/// Returns `None` if `function` cannot produce a NaN or an infinity.
fn classify_builtin(function: MathFunction) -> Option<FloatOperation> {
    use MathFunction::*;
    let is_componentwise = match function {
        Cos | Cosh | Sin | Sinh | Tan | Tanh | Acos | Asin | Atan2 | Asinh | Acosh | Atanh | Degrees
        | Fract | Ldexp | Exp | Exp2 | Log | Log2 | Pow | Fma | Mix | SmoothStep | Sqrt | InverseSqrt
        | QuantizeToF16 => true,
        Dot | Cross | Distance | Length | Normalize | Reflect | Refract | Determinant => false,
        _ => return None,
    };
    Some(FloatOperation::Builtin { name: function.try_to_wgsl()?, is_componentwise })
}

fn is_nonzero_constant(module: &Module, arena: &Arena<Expression>, expression: Handle<Expression>) -> bool {
    match arena[expression] {
        Expression::Literal(Literal::U32(value)) => value != 0,
        Expression::Literal(Literal::I32(value)) => value != 0,
        Expression::Splat { value, .. } => is_nonzero_constant(module, arena, value),
        Expression::Constant(constant) => {
            is_nonzero_constant(module, &module.global_expressions, module.constants[constant].init)
        }
        _ => false,
    }
}

/// Returns the floats in the value `text` of type `inner`. It stops once there are more than `MAX_STORED_FLOATS`.
fn list_floats(module: &Module, inner: &TypeInner, text: String) -> Vec<FloatExpression> {
    let list_elements = |count: u32, element: &TypeInner| {
        let elements = (0..count).map(|index| list_floats(module, element, format!("{text}[{index}]")));
        elements.take_while(|floats| !floats.is_empty()).flatten().take(MAX_STORED_FLOATS + 1).collect()
    };
    match *inner {
        TypeInner::Vector { size, scalar } => list_elements(size as u32, &TypeInner::Scalar(scalar)),
        TypeInner::Matrix { columns, rows, scalar } => {
            list_elements(columns as u32, &TypeInner::Vector { size: rows, scalar })
        }
        TypeInner::Array { base, size: ArraySize::Constant(size), .. } => {
            list_elements(size.get(), &module.types[base].inner)
        }
        TypeInner::Struct { ref members, .. } => members
            .iter()
            .flat_map(|member| {
                let name = member.name.as_deref().unwrap_or_default();
                list_floats(module, &module.types[member.ty].inner, format!("{text}.{name}"))
            })
            .collect(),
        _ => {
            let value_type = to_value_type(inner).filter(|&value_type| is_float(value_type));
            Vec::from_iter(value_type.map(|value_type| FloatExpression { text, scalar: value_type.scalar() }))
        }
    }
}

/// `Ok(None)` where an operation needs no edit, or is counted as unchecked.
type Planned<T> = Result<Option<T>, String>;

struct Planner<'a, 'b, 'c> {
    source: &'a Source<'a>,
    shader: &'a RewrittenShader,
    typed: TypedFunction<'a>,
    can_report: bool,
    generator: &'a mut Generator<'b, 'c>,
    unchecked: &'a mut Vec<UncheckedOperation>,
}

impl Planner<'_, '_, '_> {
    fn plan_function(&mut self) -> Result<FunctionPlan, String> {
        let function = self.typed.function;
        let kinds = ExpressionKindTracker::from_arena(&function.expressions);
        let mut plan = FunctionPlan::default();
        for (index, (statement, span)) in list_statements(&function.body).into_iter().enumerate() {
            let Statement::Emit(range) = statement else {
                plan.statements.extend(self.plan_statement(statement, span)?.map(|edit| (index, edit)));
                continue;
            };
            // An override-expression is evaluated, and any error in it is reported, when the pipeline is created.
            let is_override = |handle| kinds.is_const_or_override(handle) && !kinds.is_const(handle);
            for handle in range.clone().filter(|&handle| !is_override(handle)) {
                plan.expressions.extend(self.plan_expression(handle)?.map(|edit| (handle, edit)));
            }
        }
        Ok(plan)
    }

    fn get_span(&self, expression: Handle<Expression>) -> Span {
        self.typed.function.expressions.get_span(expression)
    }

    fn map_span(&self, span: Span) -> Range<usize> {
        self.shader.map_range(span.to_range().unwrap_or_default())
    }

    fn create_site(&self, error: AutomaticError, object: Option<String>, span: Span) -> Site {
        let site = Site { function: self.typed.function.name.clone(), ..error.create_site(object) };
        // The span that naga gives a call of a built-in has only its name.
        self.source.locate_site(site, self.source.include_arguments(self.map_span(span)))
    }

    fn count_unchecked<T>(&mut self, span: Span, reason: &'static str) -> Planned<T> {
        let line = self.source.get_line_number(self.map_span(span).start) as u32;
        self.unchecked.push(UncheckedOperation { line, reason });
        Ok(None)
    }

    /// Returns why floats of the types `scalars` cannot be checked in this function, if they cannot.
    fn find_float_limitation(&self, mut scalars: impl Iterator<Item = ScalarType>) -> Option<&'static str> {
        match self.can_report {
            true => (!self.generator.config.has_int64 && scalars.any(|scalar| scalar == ScalarType::F64))
                .then_some(MISSING_INT64),
            false => Some(UNSUPPORTED_STAGE),
        }
    }

    fn get_operand_type(&self, operand: Operand) -> Result<ValueType, String> {
        let value_type = match operand {
            Operand::Expression(expression) => to_value_type(self.typed.get_type(expression)),
            _ => ValueType::new(ScalarType::U32, 1),
        };
        value_type.ok_or_else(|| "an operand is neither a scalar nor a vector".to_owned())
    }

    fn plan_expression(&mut self, handle: Handle<Expression>) -> Planned<ExpressionEdit> {
        let typed = self.typed;
        let checks = self.generator.config.checks;
        let span = self.get_span(handle);
        let result_type = to_value_type(typed.get_type(handle));
        let checks_result = checks.nan && result_type.is_some_and(is_float);
        let read = AutomaticError::OutOfBoundsRead;

        match typed.function.expressions[handle] {
            Expression::Load { pointer } => {
                Ok(self.plan_guard(read, typed.list_subscripts(pointer))?.map(ExpressionEdit::Guard))
            }
            // A subscript of a pointer accesses nothing until it is loaded or stored.
            Expression::Access { .. } if typed.get_type(handle).pointer_space().is_none() => Ok(self
                .plan_guard(read, Vec::from_iter(typed.get_subscript(handle)))?
                .map(ExpressionEdit::Guard)),
            Expression::ImageLoad { .. } if checks.bounds => self.count_unchecked(span, TEXTURE_ACCESS),
            Expression::CooperativeLoad { .. } if checks.bounds => {
                self.count_unchecked(span, MATRIX_OPERATION)
            }
            Expression::Binary {
                op: op @ (BinaryOperator::Divide | BinaryOperator::Modulo),
                left,
                right,
            } => {
                let operator = if op == BinaryOperator::Divide { " / " } else { " % " };
                match result_type {
                    _ if checks_result => {
                        self.plan_result(handle, FloatOperation::Binary(operator), vec![left, right])
                    }
                    Some(value_type) if checks.div && !is_float(value_type) => {
                        self.plan_division(span, operator, value_type, [left, right])
                    }
                    _ => Ok(None),
                }
            }
            Expression::Math { fun, arg, arg1, arg2, .. } if checks_result => {
                let Some(operation) = classify_builtin(fun) else { return Ok(None) };
                self.plan_result(handle, operation, [Some(arg), arg1, arg2].into_iter().flatten().collect())
            }
            _ => Ok(None),
        }
    }

    fn plan_statement(&mut self, statement: &Statement, span: Span) -> Planned<StatementEdit> {
        let typed = self.typed;
        let checks = self.generator.config.checks;
        let (guard, value_check) = match *statement {
            Statement::Store { pointer, value } | Statement::Atomic { pointer, value, .. } => (
                self.plan_guard(AutomaticError::OutOfBoundsWrite, typed.list_subscripts(pointer))?,
                self.plan_store(span, pointer, value)?,
            ),
            Statement::WorkGroupUniformLoad { pointer, .. } => {
                (self.plan_guard(AutomaticError::OutOfBoundsRead, typed.list_subscripts(pointer))?, None)
            }
            Statement::ImageStore { image, .. } | Statement::ImageAtomic { image, .. } if checks.bounds => {
                return self.count_unchecked(self.get_span(image), TEXTURE_ACCESS);
            }
            Statement::CooperativeStore { .. } if checks.bounds || checks.nan => {
                return self.count_unchecked(span, MATRIX_OPERATION);
            }
            // The callee may read the element, write it, or do neither.
            Statement::Call { ref arguments, .. } if checks.bounds => {
                for &argument in arguments {
                    let is_pointer = typed.get_type(argument).pointer_space().is_some();
                    if is_pointer && !typed.list_subscripts(argument).is_empty() {
                        self.count_unchecked::<()>(self.get_span(argument), POINTER_ARGUMENT)?;
                    }
                }
                return Ok(None);
            }
            _ => return Ok(None),
        };
        Ok((guard.is_some() || value_check.is_some()).then_some(StatementEdit { guard, value_check }))
    }

    fn plan_guard(&mut self, error: AutomaticError, subscripts: Vec<Subscript>) -> Planned<Guard> {
        let Some(first) = subscripts.first().filter(|_| self.generator.config.checks.bounds) else {
            return Ok(None);
        };
        if !self.can_report {
            return self.count_unchecked(self.get_span(first.expression), UNSUPPORTED_STAGE);
        }

        let mut index_checks = Vec::new();
        for Subscript { expression, base, index, length } in subscripts {
            let span = self.get_span(expression);
            let Some(length) = length else { return self.count_unchecked(span, BINDING_ARRAY) };
            // A constant that naga has inlined has no name in the IR.
            let object = self.typed.get_object_name(base).unwrap_or_else(|| {
                let text = self.source.get_normalized_text(&self.map_span(span));
                text.split('[').next().unwrap_or_default().to_owned()
            });
            let site = self.create_site(error, Some(object), span);
            let types = [self.get_operand_type(index)?, self.get_operand_type(length)?];
            let function = self.generator.define_index_check(site, types)?;
            index_checks.push(Call { function, operands: vec![index, length] });
        }
        Ok(Some(Guard { index_checks, filter: self.generator.define_placeholder() }))
    }

    fn plan_division(
        &mut self,
        span: Span,
        operator: &str,
        value_type: ValueType,
        operands: [Handle<Expression>; 2],
    ) -> Planned<ExpressionEdit> {
        if is_nonzero_constant(self.typed.module, &self.typed.function.expressions, operands[1]) {
            return Ok(None);
        }
        if !self.can_report {
            return self.count_unchecked(span, UNSUPPORTED_STAGE);
        }

        let site = self.create_site(AutomaticError::DivisionByZero, None, span);
        let function = self.generator.define_division(site, operator, value_type)?;
        Ok(Some(ExpressionEdit::Replace(Call {
            function,
            operands: operands.map(Operand::Expression).into(),
        })))
    }

    fn plan_result(
        &mut self,
        result: Handle<Expression>,
        operation: FloatOperation,
        operands: Vec<Handle<Expression>>,
    ) -> Planned<ExpressionEdit> {
        let span = self.get_span(result);
        let operands: Vec<_> = operands.into_iter().map(Operand::Expression).collect();
        let types: Result<Vec<_>, _> =
            operands.iter().map(|&operand| self.get_operand_type(operand)).collect();
        let Ok(types) = types else { return self.count_unchecked(span, MATRIX_OPERATION) };
        if let Some(reason) = self.find_float_limitation(types.iter().map(|value_type| value_type.scalar())) {
            return self.count_unchecked(span, reason);
        }

        let sites = [AutomaticError::NanResult, AutomaticError::InfResult]
            .map(|error| self.create_site(error, None, span));
        let result_type = self.get_operand_type(Operand::Expression(result))?;
        let function = self.generator.define_result_check(sites, operation, &types, result_type)?;
        Ok(Some(ExpressionEdit::Observe(Call { function, operands })))
    }

    fn plan_store(
        &mut self,
        span: Span,
        pointer: Handle<Expression>,
        value: Handle<Expression>,
    ) -> Planned<Call> {
        let typed = self.typed;
        let is_storage =
            matches!(typed.get_type(pointer).pointer_space(), Some(AddressSpace::Storage { .. }));
        // A NaN in a const-expression is a shader-creation error.
        let is_constant = matches!(
            typed.function.expressions[value],
            Expression::Literal(_) | Expression::ZeroValue(_) | Expression::Constant(_)
        );
        if !self.generator.config.checks.nan || !is_storage || is_constant {
            return Ok(None);
        }
        let floats = list_floats(typed.module, typed.get_type(value), "ks_value".to_owned());
        if floats.is_empty() {
            return Ok(None);
        }
        let limitation = self.find_float_limitation(floats.iter().map(|float| float.scalar));
        if let Some(reason) = limitation.or((floats.len() > MAX_STORED_FLOATS).then_some(LARGE_STORE)) {
            return self.count_unchecked(span, reason);
        }

        let element = typed.find_array_element(pointer);
        let index = element.map(|(_, index)| index);
        let index_type = index.map(|index| self.get_operand_type(index)).transpose()?;
        let object = typed.get_object_name(element.map_or(pointer, |(array, _)| array));
        let site = self.create_site(AutomaticError::NanStore, object, span);
        let type_name = typed.format_type(value);
        let function = self.generator.define_store_check(site, index_type, &type_name, &floats)?;
        Ok(Some(Call { function, operands: index.into_iter().chain([Operand::Expression(value)]).collect() }))
    }
}
