//! The edits to one function. They identify their targets in ways that are the same each time the function is parsed.

use std::collections::HashMap;

use naga::{Expression, Handle, Override};

/// An argument of a generated function.
#[derive(Clone, Copy)]
pub enum Operand {
    Expression(Handle<Expression>),
    Literal(u32),
    /// The length of the runtime-sized array at this pointer.
    ArrayLength(Handle<Expression>),
    /// The length of an array that an override sizes, as a `u32`.
    OverrideLength(Handle<Override>),
}

/// A call of the generated function with this name.
pub struct Call {
    pub function: String,
    pub operands: Vec<Operand>,
}

/// The bounds checks of one access.
pub struct Guard {
    /// One call for each index, outermost first. Each takes the previous result as an additional last argument.
    pub index_checks: Vec<Call>,
    /// The name of an empty function that becomes the result's filter, as not every type can be spelled in WGSL.
    pub filter: String,
}

pub enum ExpressionEdit {
    /// The expression evaluates to zero if it is out of bounds.
    Guard(Guard),
    /// The call follows the expression, whose value is unchanged.
    Observe(Call),
    /// The call's result replaces the expression.
    Replace(Call),
}

pub struct StatementEdit {
    pub guard: Option<Guard>,
    /// The call that precedes a write, unless the write is skipped.
    pub value_check: Option<Call>,
}

#[derive(Default)]
pub struct FunctionPlan {
    pub expressions: HashMap<Handle<Expression>, ExpressionEdit>,
    /// The key is the statement's index in a pre-order traversal of the body.
    pub statements: HashMap<usize, StatementEdit>,
}

/// The plan of each function and entry point, by name.
pub type ModulePlan = HashMap<String, FunctionPlan>;
