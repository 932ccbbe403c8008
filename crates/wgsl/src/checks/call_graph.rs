//! Traverses statements and calls.

use std::collections::HashSet;

use naga::{Block, Function, Module, ShaderStage, Span, Statement};

/// Returns the statements of `block` and of all nested blocks, in pre-order.
pub fn list_statements(block: &Block) -> Vec<(&Statement, Span)> {
    let mut statements = Vec::new();
    for (statement, span) in block.span_iter() {
        let children = match statement {
            Statement::Block(block) => vec![block],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Loop { body, continuing, .. } => vec![body, continuing],
            Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
            _ => Vec::new(),
        };
        statements.push((statement, *span));
        statements.extend(children.into_iter().flat_map(list_statements));
    }
    statements
}

/// Returns the names of the entry points whose stage satisfies `predicate`, and of every function that they can call.
pub fn find_reachable_functions(module: &Module, predicate: impl Fn(ShaderStage) -> bool) -> HashSet<&str> {
    let entries = module.entry_points.iter().filter(|entry| predicate(entry.stage));
    let mut pending: Vec<&Function> = entries.map(|entry| &entry.function).collect();
    let mut names = HashSet::new();
    while let Some(function) = pending.pop() {
        if names.insert(function.name.as_deref().unwrap_or_default()) {
            for (statement, _) in list_statements(&function.body) {
                if let Statement::Call { function, .. } = statement {
                    pending.push(&module.functions[*function]);
                }
            }
        }
    }
    names
}
