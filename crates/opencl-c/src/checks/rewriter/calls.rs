//! Passes objects to the program's functions, and checks calls of built-in functions.

use super::accesses::Access;
use super::objects::Object;
use super::{Rewriter, apply_edits, replace_children};
use crate::checks::builtins::{
    MemoryAccess, find_handle_access, find_math_kind, find_memory_access, ignores_pointers,
};
use crate::checks::syntax::{AddressSpace, Node, NodeKind};

impl<'a> Rewriter<'_, 'a> {
    pub(super) fn rewrite_call(&mut self, node: &Node<'a>, name: &'a str) -> String {
        let accepts_arguments = |spaces: &&Vec<Option<AddressSpace>>| {
            let accepts = |(space, argument): (&Option<_>, &Node)| {
                space.is_some() == argument.is_pointer_or_array() || space.is_some() && argument.is_constant
            };
            spaces.len() == node.children.len() && spaces.iter().zip(&node.children).all(accepts)
        };
        if let Some(signature) = self.call_graph.signatures.get(name) {
            let candidates = signature.overloads.iter().filter(accepts_arguments);
            let count_conversions = |spaces: &&Vec<_>| {
                let pairs = spaces.iter().zip(&node.children);
                pairs.filter(|(space, argument)| **space != argument.get_pointee_space()).count()
            };
            if let Some(spaces) = candidates.min_by_key(count_conversions) {
                return self.rewrite_user_call(node, signature.is_kernel, spaces);
            }
            if node.children.iter().any(Node::is_pointer_or_array) {
                self.fail(node, "the arguments of this call match no definition of the function");
            }
            return self.rewrite_children(node);
        }
        if self.unit.tokens[node.tokens.start].invocation_number != 0 || ignores_pointers(name) {
            return self.rewrite_children(node);
        }

        let access = find_memory_access(name, node.children.len())
            .filter(|access| node.children[access.pointer_index].is_pointer_or_array());
        match (name, node.children.len()) {
            ("async_work_group_copy", 4) | ("async_work_group_strided_copy", 5) => {
                self.rewrite_async_copy(node)
            }
            _ if access.is_some() || self.checks.nan && find_math_kind(name).is_some() => {
                self.rewrite_builtin_call(node, name, access)
            }
            _ => {
                let report = match find_handle_access(name) {
                    Some(is_read) if self.checks.bounds || self.checks.uninit && is_read => {
                        let handle = node.children.first().and_then(Node::get_variable);
                        self.generate_unchecked_report(
                            node,
                            handle.map(|index| self.tree.variables[index].name),
                        )
                    }
                    _ => self.report_unchecked_arguments(node, None),
                };
                let codes =
                    Vec::from_iter(node.children.iter().map(|argument| self.rewrite_escaping(argument)));
                let call = replace_children(node, codes);
                if report.is_empty() { call } else { format!("({{ {report} {call}; }})") }
            }
        }
    }

    /// Counts a call that may access memory through an argument other than the one at `checked_index`.
    fn report_unchecked_arguments(&mut self, node: &Node<'a>, checked_index: Option<usize>) -> String {
        let is_unchecked = |(index, argument): (usize, &Node)| {
            let is_variable_address = argument.kind == NodeKind::AddressOf
                && matches!(argument.children[0].kind, NodeKind::Variable(_));
            argument.is_pointer_or_array() && Some(index) != checked_index && !is_variable_address
        };
        let is_reported = self.checks.bounds && node.children.iter().enumerate().any(is_unchecked);
        if is_reported { self.generate_unchecked_report(node, None) } else { String::new() }
    }

    /// Clang evaluates arguments from left to right, so the objects follow their pointers.
    fn rewrite_user_call(
        &mut self,
        node: &Node<'a>,
        is_kernel: bool,
        spaces: &[Option<AddressSpace>],
    ) -> String {
        let (mut edits, mut objects) = (Vec::new(), String::new());
        for (argument, &space) in node.children.iter().zip(spaces) {
            self.record_conversion(argument, space);
            let (code, object) = match is_kernel {
                true => (self.rewrite_escaping(argument), Object::Unknown),
                false => self.rewrite_with_object(argument),
            };
            edits.push((argument.tokens.clone(), code));
            if space.is_some() {
                let object = self.pass_object(&object);
                objects += &match (is_kernel, self.settings.checks.uninit) {
                    (false, _) => format!(", {object}"),
                    (true, false) => ", (ulong2)(0, KS_UNKNOWN_SIZE)".to_owned(),
                    (true, true) => ", (ulong2)(KS_EXTENT_IS_UNTRACKED, KS_UNKNOWN_SIZE), 0".to_owned(),
                };
            }
        }
        edits.push((node.tokens.end - 1..node.tokens.end - 1, objects));
        apply_edits(node.tokens.clone(), edits)
    }

    /// Evaluates the pointer `argument`, and returns an access of one element there.
    fn evaluate_pointer<'n>(
        &mut self,
        call: &'n Node<'a>,
        argument: &Node<'a>,
        setup: &mut String,
    ) -> Access<'n, 'a> {
        let (code, object) = self.rewrite_with_object(argument);
        let (pointer, violation) = (self.store_value(&code, setup), self.allocate_name("violation"));
        Access {
            node: call,
            pointer,
            element_count: "1".to_owned(),
            object,
            space: argument.get_pointee_space().unwrap_or_default(),
            violation,
            needs_range_check: true,
            has_checked_subscript: false,
            is_proven: false,
            is_read: true,
            is_write: false,
            report_condition: "1",
        }
    }

    fn rewrite_builtin_call(&mut self, node: &Node<'a>, name: &str, memory: Option<MemoryAccess>) -> String {
        let pointer_index = memory.as_ref().map(|memory| memory.pointer_index);
        let mut setup = self.report_unchecked_arguments(node, pointer_index);
        let (mut values, mut access) = (Vec::new(), None);
        for (index, argument) in node.children.iter().enumerate() {
            values.push(if Some(index) == pointer_index {
                access.insert(self.evaluate_pointer(node, argument, &mut setup)).pointer.clone()
            } else {
                self.evaluate_operand(argument, &mut setup)
            });
        }
        let call = replace_children(node, values.clone());
        let result = self.allocate_name("result");
        let result_check =
            find_math_kind(name).map(|kind| self.generate_result_check(node, kind, &result, &values));
        let result_check = result_check.unwrap_or_default();
        let Some((memory, mut access)) = memory.zip(access) else {
            return format!("({{ {setup} __auto_type {result} = {call}; {result_check} {result}; }})");
        };

        if let Some(offset_index) = memory.offset_index {
            access.pointer =
                format!("({} + (size_t){} * {})", access.pointer, values[offset_index], memory.stride);
        }
        access.element_count = memory.element_count.to_string();
        (access.is_read, access.is_write) = (memory.is_read, memory.is_write);
        setup += &self.generate_access_checks(&access);
        let guard = format!("if (!{})", access.violation);
        if memory.returns_value {
            return format!(
                "({{ {setup} __typeof__({call}) {result} = 0; {guard} {{ {result} = {call}; {result_check} }} {result}; }})"
            );
        }
        let store_check = match memory.offset_index {
            Some(_) => self.generate_store_check(&access, &values[0], &node.children[0].value_type),
            None => String::new(),
        };
        format!("({{ {setup} {guard} {{ {call}; {store_check} }} }})")
    }

    /// An invalid copy is reported once for each work group, and copies no element.
    fn rewrite_async_copy(&mut self, node: &Node<'a>) -> String {
        let mut setup = String::new();
        let mut accesses = [0, 1].map(|index| self.evaluate_pointer(node, &node.children[index], &mut setup));
        let (event, sizes) = node.children[2..].split_last().expect("the caller has counted the arguments");
        let sizes = Vec::from_iter(sizes.iter().map(|size| self.evaluate_operand(size, &mut setup)));
        (accesses[0].is_read, accesses[0].is_write) = (false, true);
        for access in &mut accesses {
            access.report_condition = "KS_IS_FIRST_IN_GROUP";
            access.element_count = match &sizes[..] {
                [count, stride] if access.space != AddressSpace::Local => {
                    format!("({count} ? ((ulong){count} - 1) * {stride} + 1 : 0)")
                }
                _ => sizes[0].clone(),
            };
            setup += &self.generate_access_checks(access);
        }

        let [destination, source] = accesses;
        let count = format!("{} || {} ? 0 : {}", destination.violation, source.violation, sizes[0]);
        let mut values = vec![destination.pointer, source.pointer, count];
        values.extend(sizes.get(1).cloned());
        values.push(self.rewrite(event));
        format!("({{ {setup} {}; }})", replace_children(node, values))
    }
}
