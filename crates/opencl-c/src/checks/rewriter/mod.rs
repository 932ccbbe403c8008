//! Generates the checked code of a unit. This file has the state and the traversal of expressions.

mod accesses;
mod arithmetic;
mod calls;
mod functions;
mod objects;
mod ranges;
mod shadows;
mod sites;

use std::ops::Range;

use kernscope_core::{AutomaticError, Checks, Settings};
use objects::Object;
use ranges::RangeProof;
use rustc_hash::FxHashMap;

use super::CheckRequirements;
use super::call_graph::CallGraph;
use super::code::quote_tokens;
use super::syntax::{Node, NodeKind, SyntaxTree};
use crate::preprocess::PreprocessedUnit;
use crate::{InstrumentedProgram, PassError};

/// What may be true of any pointer variable or parameter of the program.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct PointerFacts {
    may_lack_object: bool,
    /// Whether one with no address space can refer to global or local memory.
    may_be_generic: bool,
}

#[derive(Default)]
pub(super) struct Output<'a> {
    pub program: InstrumentedProgram,
    pub requirements: CheckRequirements<'a>,
    pub facts: PointerFacts,
    pub has_kernel_versions: bool,
}

struct Rewriter<'u, 'a> {
    unit: &'u PreprocessedUnit<'a>,
    tree: &'u SyntaxTree<'a>,
    call_graph: &'u CallGraph<'a>,
    settings: &'u Settings,
    /// Whether the driver also compiles the original text, and so reports any error in it.
    is_validated: bool,
    /// Those of the current function.
    checks: Checks,
    output: &'u mut Output<'a>,
    /// Whether an object may be less aligned than its type.
    has_alignment_attributes: bool,
    function_name: &'a str,
    /// The declarations for the start of the current function.
    prologue: String,
    /// Set while the version of a kernel is generated that omits the checks which its work group's ranges prove.
    proof: Option<RangeProof<'u, 'a>>,
    /// By error, tokens and object, so that both versions of a kernel report at one site.
    sites: FxHashMap<(AutomaticError, Range<usize>, Option<&'a str>), u32>,
    name_count: usize,
    error: Option<PassError>,
}

pub(super) fn rewrite_unit<'a>(
    unit: &PreprocessedUnit<'a>,
    tree: &SyntaxTree<'a>,
    call_graph: &CallGraph<'a>,
    settings: &Settings,
    is_validated: bool,
    output: &mut Output<'a>,
) -> Result<String, PassError> {
    let mut rewriter = Rewriter {
        unit,
        tree,
        call_graph,
        settings,
        is_validated,
        checks: settings.checks,
        output,
        has_alignment_attributes: unit
            .tokens
            .iter()
            .any(|token| token.text.contains("pack") || token.text.contains("aligned")),
        function_name: "",
        prologue: String::new(),
        proof: None,
        sites: FxHashMap::default(),
        name_count: 0,
        error: None,
    };
    let mut edits = Vec::new();
    for function in tree.functions.iter().filter(|function| call_graph.signatures.contains_key(function.name))
    {
        rewriter.rewrite_function(function, &mut edits);
    }
    rewriter.error.map_or_else(|| Ok(apply_edits(0..unit.tokens.len(), edits)), Err)
}

/// Returns the tokens of `range`, with the range of each edit replaced by its code.
fn apply_edits(range: Range<usize>, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(tokens, _)| (tokens.start, tokens.end));
    let (mut code, mut position) = (String::new(), range.start);
    for (tokens, replacement) in edits {
        code.extend([quote_tokens(position..tokens.start), replacement]);
        position = tokens.end;
    }
    code + &quote_tokens(position..range.end)
}

/// Returns the tokens of `node`, with each child replaced by the corresponding element of `codes`.
fn replace_children(node: &Node, codes: impl IntoIterator<Item = String>) -> String {
    apply_edits(
        node.tokens.clone(),
        node.children.iter().map(|child| child.tokens.clone()).zip(codes).collect(),
    )
}

/// Declares `name` with the value of `code`. The comma drops qualifiers and converts an array to a pointer.
fn declare_value(name: &str, code: &str) -> String {
    format!("__auto_type {name} = ((void)0, ({code}));")
}

impl<'a> Rewriter<'_, 'a> {
    fn allocate_name(&mut self, role: &str) -> String {
        self.name_count += 1;
        format!("ks_{role}_t{}", self.name_count)
    }

    fn fail(&mut self, node: &Node, message: &str) {
        self.error.get_or_insert_with(|| {
            self.unit.files.make_error(self.unit.tokens[node.tokens.start].span, message)
        });
    }

    /// Appends the evaluation of `code` to `setup`, and returns the name of the result.
    fn store_value(&mut self, code: &str, setup: &mut String) -> String {
        let name = self.allocate_name("value");
        *setup += &declare_value(&name, code);
        name
    }

    /// Appends the evaluation of `node` to `setup`, and returns code for its value that may be repeated.
    fn evaluate_operand(&mut self, node: &Node<'a>, setup: &mut String) -> String {
        let code = self.rewrite_escaping(node);
        if node.is_constant { format!("({code})") } else { self.store_value(&code, setup) }
    }

    fn rewrite_children(&mut self, node: &Node<'a>) -> String {
        let codes = Vec::from_iter(node.children.iter().map(|child| self.rewrite(child)));
        replace_children(node, codes)
    }

    fn rewrite(&mut self, node: &Node<'a>) -> String {
        self.rewrite_with_object(node).0
    }

    /// Returns the code for the value of `node`, and its object if it is a pointer.
    fn rewrite_with_object(&mut self, node: &Node<'a>) -> (String, Object<'a>) {
        if node.is_constant {
            let object = if node.value == Some(0) { Object::Null } else { Object::Unknown };
            return (quote_tokens(node.tokens.clone()), object);
        }
        if let Some(result) = self.rewrite_pointer(node) {
            return result;
        }
        let code = match node.kind {
            NodeKind::Variable(_)
            | NodeKind::Subscript
            | NodeKind::Dereference
            | NodeKind::Member
            | NodeKind::Arrow
            | NodeKind::Component => self.rewrite_read(node),
            NodeKind::Assignment(_) | NodeKind::Increment { .. } => self.rewrite_write(node),
            NodeKind::Binary(operator @ ("/" | "%")) => self.rewrite_division(node, operator),
            NodeKind::Call(name) => self.rewrite_call(node, name),
            NodeKind::Initializer(index) => self.rewrite_initializer(&node.children[0], index),
            NodeKind::ShadowDeclaration { first_variable, end_variable } => {
                quote_tokens(node.tokens.clone()) + &self.declare_shadows(first_variable..end_variable)
            }
            NodeKind::Escape | NodeKind::Cast => {
                replace_children(node, [self.rewrite_escaping(&node.children[0])])
            }
            _ => self.rewrite_children(node),
        };
        (code, Object::Unknown)
    }
}
