//! Rewrites a function: its hidden parameters, its prologue, and the versions of its body.

use std::ops::Range;

use kernscope_core::Checks;

use super::ranges::RangeProof;
use super::{Rewriter, apply_edits};
use crate::checks::code::SEPARATOR;
use crate::checks::syntax::{AddressSpace, Function, Node};
use crate::emit::find_first_statement;

/// A longer kernel gets no second version, which would double its build time.
const MAX_VERSIONED_TOKENS: usize = 2000;

/// Returns a comma and a parameter, as separate tokens for the assertion on the size of a kernel's parameters.
fn format_parameter(words: &[&str]) -> String {
    [","].iter().chain(words).map(|word| format!("{SEPARATOR}{word}{SEPARATOR}")).collect()
}

impl<'u, 'a> Rewriter<'u, 'a> {
    pub(super) fn rewrite_function(
        &mut self,
        function: &'u Function<'a>,
        edits: &mut Vec<(Range<usize>, String)>,
    ) {
        let is_kernel = self.call_graph.signatures[function.name].is_kernel;
        let is_reachable = is_kernel || self.call_graph.called_functions.contains(function.name);
        self.function_name = function.name;
        // A function that no kernel reaches only has to agree with the signatures of those that it calls.
        self.checks = if is_reachable { self.settings.checks } else { Checks::default() };

        let mut parameters = String::new();
        for &index in &function.parameters {
            let variable = &self.tree.variables[index];
            let Some(space) = variable.value_type.get_pointee_space() else { continue };
            parameters += &self.format_hidden_parameters(index, space, is_kernel);
            if function.body.is_some() && !variable.name.is_empty() {
                if is_kernel {
                    self.prologue += &self.declare_argument_object(index, space);
                }
                if !variable.is_tracked_pointer {
                    self.prologue += &self.generate_shadow_disabling(&format!("ks_object_{index}"), space);
                }
            }
        }
        let has_extents = is_kernel && !parameters.is_empty();
        edits.push((function.parameters_end..function.parameters_end, parameters));

        let Some(body) = &function.body else { return };
        // The host hides the extents together with the channel's parameters.
        self.output.requirements.site_functions.extend(has_extents.then_some(function.name));
        for index in function.body_variables.clone() {
            if self.tree.variables[index].is_tracked_pointer {
                self.prologue += &format!("ks_object ks_object_{index} = KS_EMPTY_OBJECT;");
            }
        }

        let statements = find_first_statement(&self.unit.tokens, body.tokens.start)..body.tokens.end - 1;
        if !is_reachable && self.is_validated && !self.has_macro(body) {
            self.prologue.clear();
            edits.push((statements, "for (;;) {}".to_owned()));
            return;
        }
        let mut code = self.rewrite_statements(body, statements.clone());
        if is_kernel && self.can_duplicate_body(function, body) {
            self.proof = Some(RangeProof::new(&self.unit.tokens, self.tree, function));
            let proven_code = self.rewrite_statements(body, statements.clone());
            // The condition is the same for a whole work group, so a CPU driver can vectorize the version that has no
            // report in it. A GPU would evaluate it in every work item.
            if let Some(condition) = self.proof.take().and_then(RangeProof::into_condition) {
                self.output.has_kernel_versions = true;
                code = format!("if (KS_ON_CPU && {condition}) {{ {proven_code} }} else {{ {code} }}");
            }
        }
        edits.push((statements, std::mem::take(&mut self.prologue) + &code));
    }

    fn rewrite_statements(&mut self, body: &Node<'a>, statements: Range<usize>) -> String {
        let edits = body.children.iter().map(|node| (node.tokens.clone(), self.rewrite(node))).collect();
        apply_edits(statements, edits)
    }

    fn has_macro(&self, body: &Node) -> bool {
        self.unit.tokens[body.tokens.clone()].iter().any(|token| token.invocation_number != 0)
    }

    fn can_duplicate_body(&self, kernel: &Function<'a>, body: &Node) -> bool {
        let tokens = &self.unit.tokens[body.tokens.clone()];
        let variables = &self.tree.variables[kernel.body_variables.clone()];
        tokens.len() <= MAX_VERSIONED_TOKENS
            && !kernel.has_label
            && tokens.iter().all(|token| token.text != "static")
            && !self.has_macro(body)
            && variables.iter().all(|variable| variable.space == AddressSpace::Unqualified)
            && !self.call_graph.has_collective_call(kernel.name)
    }

    /// `index` is the variable of a pointer parameter.
    fn format_hidden_parameters(&self, index: usize, space: AddressSpace, is_kernel: bool) -> String {
        if !is_kernel {
            return format_parameter(&["ks_object", &format!("ks_object_{index}")]);
        }
        let mut parameters = format_parameter(&["ulong2", &format!("ks_extent_{index}")]);
        if self.checks.uninit {
            let pointee = if space == AddressSpace::Local { "__local uint" } else { "__global uchar" };
            parameters += &format_parameter(&[pointee, "*", &format!("ks_shadow_{index}")]);
        }
        parameters
    }

    fn declare_argument_object(&self, index: usize, space: AddressSpace) -> String {
        let declaration = format!("ks_object ks_object_{index} =");
        let address = format!("KS_ADDRESS({})", self.tree.variables[index].name);
        let (extent, shadow) = (format!("ks_extent_{index}"), format!("ks_shadow_{index}"));
        match space {
            _ if !self.checks.uninit => {
                format!("{declaration} ks_make_argument_object({address}, {extent});")
            }
            // Clearing the shadow takes a barrier, which only some work items may reach in a call.
            AddressSpace::Local if self.call_graph.called_functions.contains(self.function_name) => {
                format!("{declaration} ks_make_untracked(ks_make_object({address}, {extent}.y));")
            }
            AddressSpace::Local => format!(
                "{declaration} ks_make_local_argument({address}, {extent}, {shadow}); \
                 KS_CLEAR_LOCAL_SHADOW({shadow}, ks_is_tracked({extent}) ? {extent}.y : 0)"
            ),
            _ => format!("{declaration} ks_make_global_argument({address}, {extent}, {shadow});"),
        }
    }
}
