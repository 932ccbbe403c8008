//! Resolves an access to its indices, their lengths and the object's name.

use naga::common::wgsl::TypeContext;
use naga::valid::FunctionInfo;
use naga::{ArraySize, Expression, Function, Handle, Module, Type, TypeInner};

use super::plan::Operand;

/// One subscript whose validity is not known when the shader is created.
pub struct Subscript {
    /// The `Access` or `AccessIndex` expression.
    pub expression: Handle<Expression>,
    pub base: Handle<Expression>,
    pub index: Operand,
    /// `None` for a binding array, whose length the pipeline layout sets.
    pub length: Option<Operand>,
}

/// Keeps the names of aliases, as naga treats arrays of differently named element types as different types.
fn format_declared_type(module: &Module, handle: Handle<Type>) -> String {
    match &module.types[handle] {
        Type { name: Some(name), .. } => name.clone(),
        Type { inner: TypeInner::Array { base, size: ArraySize::Constant(size), .. }, .. } => {
            format!("array<{}, {size}>", format_declared_type(module, *base))
        }
        _ => module.to_ctx().type_to_string(handle),
    }
}

/// A function with the types of its expressions.
#[derive(Clone, Copy)]
pub struct TypedFunction<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub info: &'a FunctionInfo,
}

impl<'a> TypedFunction<'a> {
    pub fn get_type(self, expression: Handle<Expression>) -> &'a TypeInner {
        self.info[expression].ty.inner_with(&self.module.types)
    }

    /// Returns the type of `expression` in WGSL syntax.
    pub fn format_type(self, expression: Handle<Expression>) -> String {
        let resolution = &self.info[expression].ty;
        match resolution.handle() {
            Some(handle) => format_declared_type(self.module, handle),
            None => self.module.to_ctx().type_resolution_to_string(resolution),
        }
    }

    /// Returns the type of `expression`, or of its target if it is a pointer.
    fn get_target_type(self, expression: Handle<Expression>) -> TypeInner {
        let inner = self.get_type(expression);
        inner.pointer_base_type().map_or(inner.clone(), |base| base.inner_with(&self.module.types).clone())
    }

    /// Returns the base and the index of `expression`, if it selects an element or a member.
    fn split_access(self, expression: Handle<Expression>) -> Option<(Handle<Expression>, Operand)> {
        match self.function.expressions[expression] {
            Expression::Access { base, index } => Some((base, Operand::Expression(index))),
            Expression::AccessIndex { base, index } => Some((base, Operand::Literal(index))),
            _ => None,
        }
    }

    /// Returns `pointer` and each expression that it is derived from, starting at the variable.
    fn list_chain(self, pointer: Handle<Expression>) -> Vec<Handle<Expression>> {
        let chain = std::iter::successors(Some(pointer), |&step| Some(self.split_access(step)?.0));
        let mut chain: Vec<_> = chain.collect();
        chain.reverse();
        chain
    }

    pub fn get_subscript(self, expression: Handle<Expression>) -> Option<Subscript> {
        let (base, index) = self.split_access(expression)?;
        let length = match self.get_target_type(base) {
            TypeInner::Array { size: ArraySize::Dynamic, .. } => Some(Operand::ArrayLength(base)),
            TypeInner::Array { size: ArraySize::Pending(size), .. } => Some(Operand::OverrideLength(size)),
            TypeInner::BindingArray { .. } => None,
            // Validation has compared a constant index with a constant length.
            _ if matches!(index, Operand::Literal(_)) => return None,
            TypeInner::Array { size: ArraySize::Constant(size), .. } => Some(Operand::Literal(size.get())),
            TypeInner::Vector { size, .. } | TypeInner::Matrix { columns: size, .. } => {
                Some(Operand::Literal(size as u32))
            }
            _ => return None,
        };
        Some(Subscript { expression, base, index, length })
    }

    /// Returns the subscripts that `pointer` depends on, outermost first.
    pub fn list_subscripts(self, pointer: Handle<Expression>) -> Vec<Subscript> {
        self.list_chain(pointer).into_iter().filter_map(|step| self.get_subscript(step)).collect()
    }

    /// Returns the outermost array that `pointer` points into, and the index in it.
    pub fn find_array_element(self, pointer: Handle<Expression>) -> Option<(Handle<Expression>, Operand)> {
        let mut accesses = self.list_chain(pointer).into_iter().filter_map(|step| self.split_access(step));
        accesses.find(|&(base, _)| matches!(self.get_target_type(base), TypeInner::Array { .. }))
    }

    /// Returns the variable and the members that lead to `expression`, without subscripts: `particles.position`.
    pub fn get_object_name(self, expression: Handle<Expression>) -> Option<String> {
        let is_value = self.get_type(expression).pointer_space().is_none();
        if is_value && let Some(name) = self.function.named_expressions.get(&expression) {
            return Some(name.clone());
        }
        match self.function.expressions[expression] {
            Expression::GlobalVariable(variable) => self.module.global_variables[variable].name.clone(),
            Expression::LocalVariable(variable) => self.function.local_variables[variable].name.clone(),
            Expression::FunctionArgument(index) => self.function.arguments[index as usize].name.clone(),
            Expression::Constant(constant) => self.module.constants[constant].name.clone(),
            Expression::Load { pointer: base } | Expression::Access { base, .. } => {
                self.get_object_name(base)
            }
            Expression::AccessIndex { base, index } => match self.get_target_type(base) {
                TypeInner::Struct { members, .. } => Some(format!(
                    "{}.{}",
                    self.get_object_name(base)?,
                    members[index as usize].name.as_ref()?
                )),
                _ => self.get_object_name(base),
            },
            _ => None,
        }
    }
}
