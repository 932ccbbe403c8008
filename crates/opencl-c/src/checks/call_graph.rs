//! What the checks must know of each function before they rewrite its callers.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builtins::is_collective;
use super::syntax::{AddressSpace, SyntaxTree};
use crate::functions::is_call;
use crate::preprocess::PreprocessedUnit;

/// A function that the program defines, with all its overloads.
#[derive(Default)]
pub(super) struct Signature<'a> {
    pub is_kernel: bool,
    /// For each overload, the address space that each pointer parameter refers to.
    pub overloads: Vec<Vec<Option<AddressSpace>>>,
    callees: FxHashSet<&'a str>,
}

pub(super) struct CallGraph<'a> {
    pub signatures: FxHashMap<&'a str, Signature<'a>>,
    /// The functions that a kernel calls, directly or not.
    pub called_functions: FxHashSet<&'a str>,
}

impl<'a> CallGraph<'a> {
    pub fn new(units: &[PreprocessedUnit<'a>], trees: &[SyntaxTree<'a>]) -> Self {
        let mut signatures = FxHashMap::<_, Signature>::default();
        for (unit, tree) in units.iter().zip(trees) {
            for function in &tree.functions {
                let Some(body) = &function.body else { continue };
                let signature = signatures.entry(function.name).or_default();
                let get_space = |&index: &usize| tree.variables[index].value_type.get_pointee_space();
                let calls = body.tokens.clone().filter(|&index| is_call(&unit.tokens, index));

                signature.is_kernel |= function.is_kernel;
                signature.overloads.push(function.parameters.iter().map(get_space).collect());
                signature.callees.extend(calls.map(|index| unit.tokens[index].text));
            }
        }

        let mut graph = Self { signatures, called_functions: FxHashSet::default() };
        let kernels = graph.signatures.iter().filter(|(_, signature)| signature.is_kernel);
        graph.called_functions = graph.find_transitive_callees(kernels.map(|(&name, _)| name).collect());
        graph
    }

    fn find_transitive_callees(&self, mut callers: Vec<&'a str>) -> FxHashSet<&'a str> {
        let mut callees = FxHashSet::default();
        while let Some(caller) = callers.pop() {
            let direct_callees = self.signatures.get(caller).into_iter().flat_map(|caller| &caller.callees);
            callers.extend(direct_callees.filter(|&&callee| callees.insert(callee)));
        }
        callees
    }

    /// Whether the function `name` can reach a barrier or another function that its whole group must call.
    pub fn has_collective_call(&self, name: &'a str) -> bool {
        self.find_transitive_callees(vec![name]).into_iter().any(is_collective)
    }
}
