//! Applies the planned edits to the IR.
//!
//! An operand must precede its users in the arena. So an expression is replaced in place by a `CallResult`, which has
//! no operand, and the original is appended to the arena. No handle changes.

use std::collections::HashMap;
use std::mem::{replace, take};

use naga::proc::TypeResolution;
use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{
    AtomicFunction, BinaryOperator, Block, Expression, Function, FunctionArgument, FunctionResult, Handle,
    Literal, LocalVariable, Module, Range, Scalar, Span, Statement, Type, TypeInner, UniqueArena,
};

use super::plan::{Call, ExpressionEdit, FunctionPlan, Guard, ModulePlan, Operand, StatementEdit};

const GENERATED: Span = Span::UNDEFINED;

pub fn apply_plans(module: &mut Module, info: &ModuleInfo, mut plans: ModulePlan) {
    let handles: HashMap<_, _> = module
        .functions
        .iter()
        .filter_map(|(handle, function)| Some((function.name.clone()?, handle)))
        .collect();
    let mut filters = Vec::new();

    // The length in `array<T, 2 * SIZE>` is an anonymous override, and naga lets a function use only a named one.
    for (handle, length) in module.overrides.iter_mut() {
        length.name.get_or_insert_with(|| format!("ks_length_{}", handle.index()));
    }

    let helpers = module.functions.iter_mut().map(|(handle, function)| (function, &info[handle]));
    let entries = module.entry_points.iter_mut().enumerate();
    let entries = entries.map(|(index, entry)| (&mut entry.function, info.get_entry_point(index)));
    for (function, info) in helpers.chain(entries) {
        let Some(plan) = function.name.as_ref().and_then(|name| plans.remove(name)) else { continue };
        let body = take(&mut function.body);
        let mut editor = Editor {
            function,
            info,
            types: &mut module.types,
            handles: &handles,
            filters: &mut filters,
            plan,
            statement_count: 0,
        };
        function.body = editor.edit_block(body);
    }

    let bool_type =
        module.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::BOOL) }, GENERATED);
    for (handle, value_type) in filters {
        define_filter(&mut module.functions[handle], value_type, bool_type);
    }
}

/// Makes the empty `function` a `fn(value, is_valid)` that returns `value`, or zero if `is_valid` is false.
fn define_filter(function: &mut Function, value_type: Handle<Type>, bool_type: Handle<Type>) {
    function.arguments =
        [value_type, bool_type].map(|ty| FunctionArgument { name: None, ty, binding: None }).into();
    function.result = Some(FunctionResult { ty: value_type, binding: None });

    let [value, condition, zero] =
        [Expression::FunctionArgument(0), Expression::FunctionArgument(1), Expression::ZeroValue(value_type)]
            .map(|expression| function.expressions.append(expression, GENERATED));
    let [accept, reject] =
        [value, zero].map(|value| Block::from_vec(vec![Statement::Return { value: Some(value) }]));
    function.body = Block::from_vec(vec![Statement::If { condition, accept, reject }]);
}

fn emit_expression(block: &mut Block, handle: Handle<Expression>) {
    block.push(Statement::Emit(Range::new_from_bounds(handle, handle)), GENERATED);
}

struct Editor<'a> {
    function: &'a mut Function,
    /// The types of the original expressions.
    info: &'a FunctionInfo,
    types: &'a mut UniqueArena<Type>,
    handles: &'a HashMap<String, Handle<Function>>,
    /// Each filter that has a caller, with the type of its value.
    filters: &'a mut Vec<(Handle<Function>, Handle<Type>)>,
    plan: FunctionPlan,
    statement_count: usize,
}

impl Editor<'_> {
    /// Appends `expression` to the arena, and evaluates it at the end of `block`.
    fn evaluate_expression(&mut self, block: &mut Block, expression: Expression) -> Handle<Expression> {
        let needs_emit = !expression.needs_pre_emit();
        let handle = self.function.expressions.append(expression, GENERATED);
        if needs_emit {
            emit_expression(block, handle);
        }
        handle
    }

    fn evaluate_operands(&mut self, block: &mut Block, call: &Call) -> Vec<Handle<Expression>> {
        let evaluate_operand = |&operand| {
            let expression = match operand {
                Operand::Expression(handle) => return handle,
                Operand::Literal(value) => Expression::Literal(Literal::U32(value)),
                Operand::ArrayLength(pointer) => Expression::ArrayLength(pointer),
                Operand::OverrideLength(size) => Expression::As {
                    expr: self.evaluate_expression(block, Expression::Override(size)),
                    target: Scalar::U32,
                },
            };
            self.evaluate_expression(block, expression)
        };
        call.operands.iter().map(evaluate_operand).collect()
    }

    fn insert_call(&mut self, block: &mut Block, call: &Call, result: Option<Handle<Expression>>) {
        let arguments = self.evaluate_operands(block, call);
        block.push(Statement::Call { function: self.handles[&call.function], arguments, result }, GENERATED);
    }

    /// Returns whether every index of `guard` is in bounds.
    fn insert_index_checks(&mut self, block: &mut Block, guard: &Guard) -> Handle<Expression> {
        let mut is_valid = self.evaluate_expression(block, Expression::Literal(Literal::Bool(true)));
        for call in &guard.index_checks {
            let function = self.handles[&call.function];
            let mut arguments = self.evaluate_operands(block, call);
            arguments.push(is_valid);
            is_valid = self.function.expressions.append(Expression::CallResult(function), GENERATED);
            block.push(Statement::Call { function, arguments, result: Some(is_valid) }, GENERATED);
        }
        is_valid
    }

    fn intern_type(&mut self, expression: Handle<Expression>) -> Handle<Type> {
        match &self.info[expression].ty {
            TypeResolution::Handle(handle) => *handle,
            TypeResolution::Value(inner) => {
                self.types.insert(Type { name: None, inner: inner.clone() }, GENERATED)
            }
        }
    }

    /// Makes `handle` the result of the filter of `guard`. Returns the new, unevaluated handle of its expression.
    fn detach_expression(&mut self, handle: Handle<Expression>, guard: &Guard) -> Handle<Expression> {
        let filter = self.handles[&guard.filter];
        let value_type = self.intern_type(handle);
        self.filters.push((filter, value_type));

        let span = self.function.expressions.get_span(handle);
        let original = replace(&mut self.function.expressions[handle], Expression::CallResult(filter));
        self.function.expressions.append(original, span)
    }

    fn insert_filter(
        &self,
        block: &mut Block,
        guard: &Guard,
        arguments: [Handle<Expression>; 2],
        result: Handle<Expression>,
    ) {
        let function = self.handles[&guard.filter];
        block
            .push(Statement::Call { function, arguments: arguments.into(), result: Some(result) }, GENERATED);
    }

    fn edit_block(&mut self, original: Block) -> Block {
        let mut block = Block::new();
        for (mut statement, span) in original.span_into_iter() {
            let edit = self.plan.statements.remove(&self.statement_count);
            self.statement_count += 1;

            // The order is that of `list_statements`.
            let children = match &mut statement {
                Statement::Block(block) => vec![block],
                Statement::If { accept, reject, .. } => vec![accept, reject],
                Statement::Loop { body, continuing, .. } => vec![body, continuing],
                Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
                _ => Vec::new(),
            };
            for child in children {
                *child = self.edit_block(take(child));
            }

            match (statement, edit) {
                (Statement::Emit(range), _) => {
                    range.for_each(|handle| self.edit_expression(&mut block, handle))
                }
                (statement, Some(edit)) => self.edit_statement(&mut block, statement, span, edit),
                (statement, None) => block.push(statement, span),
            }
        }
        block
    }

    fn edit_expression(&mut self, block: &mut Block, handle: Handle<Expression>) {
        match self.plan.expressions.remove(&handle) {
            None => emit_expression(block, handle),
            Some(ExpressionEdit::Observe(call)) => {
                emit_expression(block, handle);
                self.insert_call(block, &call, None);
            }
            Some(ExpressionEdit::Replace(call)) => {
                self.function.expressions[handle] = Expression::CallResult(self.handles[&call.function]);
                self.insert_call(block, &call, Some(handle));
            }
            // The read itself is unconditional: wgpu confines it to the shader's own memory.
            Some(ExpressionEdit::Guard(guard)) => {
                let is_valid = self.insert_index_checks(block, &guard);
                let value = self.detach_expression(handle, &guard);
                emit_expression(block, value);
                self.insert_filter(block, &guard, [value, is_valid], handle);
            }
        }
    }

    fn edit_statement(&mut self, block: &mut Block, statement: Statement, span: Span, edit: StatementEdit) {
        let mut accept = Block::new();
        if let Some(call) = &edit.value_check {
            self.insert_call(&mut accept, call, None);
        }
        let Some(guard) = edit.guard else {
            block.extend_block(accept);
            return block.push(statement, span);
        };

        let condition = self.insert_index_checks(block, &guard);
        match statement {
            // It is a barrier, so every invocation must execute it.
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let value = self.detach_expression(result, &guard);
                block.push(Statement::WorkGroupUniformLoad { pointer, result: value }, span);
                self.insert_filter(block, &guard, [value, condition], result);
            }
            Statement::Atomic { pointer, fun, value, result: Some(result) } => {
                let ty = self.intern_type(result);
                let variable = LocalVariable { name: None, ty, init: None };
                let variable = self.function.local_variables.append(variable, GENERATED);
                let variable = self.evaluate_expression(block, Expression::LocalVariable(variable));

                let previous = self.detach_expression(result, &guard);
                accept.push(Statement::Atomic { pointer, fun, value, result: Some(previous) }, span);
                accept.push(Statement::Store { pointer: variable, value: previous }, GENERATED);
                let mut reject = Block::new();
                let value = self.evaluate_skipped_atomic(&mut reject, fun, ty);
                reject.push(Statement::Store { pointer: variable, value }, GENERATED);
                block.push(Statement::If { condition, accept, reject }, GENERATED);

                let arguments =
                    [Expression::Load { pointer: variable }, Expression::Literal(Literal::Bool(true))]
                        .map(|expression| self.evaluate_expression(block, expression));
                self.insert_filter(block, &guard, arguments, result);
            }
            statement => {
                accept.push(statement, span);
                block.push(Statement::If { condition, accept, reject: Block::new() }, GENERATED);
            }
        }
    }

    /// Returns the result, of type `ty`, that `function` has on memory that holds zero. A compare-exchange that always
    /// failed would make its retry loop infinite.
    fn evaluate_skipped_atomic(
        &mut self,
        block: &mut Block,
        function: AtomicFunction,
        ty: Handle<Type>,
    ) -> Handle<Expression> {
        let AtomicFunction::Exchange { compare: Some(left) } = function else {
            return self.evaluate_expression(block, Expression::ZeroValue(ty));
        };
        let scalar_type = self.intern_type(left);
        let zero = self.evaluate_expression(block, Expression::ZeroValue(scalar_type));
        let is_exchanged = self
            .evaluate_expression(block, Expression::Binary { op: BinaryOperator::Equal, left, right: zero });
        self.evaluate_expression(block, Expression::Compose { ty, components: vec![zero, is_exchanged] })
    }
}
