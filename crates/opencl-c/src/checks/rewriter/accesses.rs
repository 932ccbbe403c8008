//! Guards reads and writes of memory.

use kernscope_core::AutomaticError;

use super::objects::Object;
use super::{Rewriter, replace_children};
use crate::checks::code::quote_tokens;
use crate::checks::syntax::{AddressSpace, Node, NodeKind, Type};

pub(super) struct Lvalue<'a> {
    pub code: String,
    pub object: Object<'a>,
    /// Whether its address can be taken. It cannot for a member of a function's result.
    is_addressable: bool,
    /// Whether it may be outside its object, although every checked subscript is in range.
    needs_range_check: bool,
    has_checked_subscript: bool,
    /// Whether it is in an element of an argument that the kernel's entry has found to be in range.
    is_proven: bool,
    is_member: bool,
}

/// An access of `element_count` elements at `pointer`. All the code in it may be repeated.
pub(super) struct Access<'n, 'a> {
    pub node: &'n Node<'a>,
    pub pointer: String,
    pub element_count: String,
    pub object: Object<'a>,
    pub space: AddressSpace,
    /// The name of the flag that is set if the access must be skipped.
    pub violation: String,
    pub needs_range_check: bool,
    pub has_checked_subscript: bool,
    /// Whether the kernel's entry has found it to be in range, and for a read, its object to be initialized.
    pub is_proven: bool,
    pub is_read: bool,
    pub is_write: bool,
    /// The condition under which this work item reports.
    pub report_condition: &'static str,
}

impl Access<'_, '_> {
    /// The object, the address and the size of an element, as the device functions take them.
    fn format_element_arguments(&self) -> String {
        let Self { pointer, object, .. } = self;
        format!("{}, KS_ADDRESS({pointer}), sizeof(*{pointer})", object.get_code())
    }

    /// The object, the address and the number of bytes, as the device functions take them.
    fn format_range_arguments(&self) -> String {
        format!("{} * {}", self.format_element_arguments(), self.element_count)
    }

    fn format_index(&self) -> String {
        format!("ks_get_index({})", self.format_element_arguments())
    }
}

/// An lvalue whose address has been evaluated and checked.
struct GuardedLvalue<'n, 'a> {
    setup: String,
    /// The lvalue, with its vector components.
    target: String,
    access: Access<'n, 'a>,
}

/// Splits `node` into an lvalue that has an address, and the component selections applied to it, innermost first.
fn split_components<'n, 'a>(node: &'n Node<'a>) -> (&'n Node<'a>, Vec<&'n Node<'a>>) {
    let (mut base, mut components) = (node, Vec::new());
    while base.strip_parentheses().kind == NodeKind::Component {
        base = base.strip_parentheses();
        components.insert(0, base);
        base = &base.children[0];
    }
    (base, components)
}

impl<'a> Rewriter<'_, 'a> {
    /// Rewrites `node` without accessing it. With the `violation` of an access, each subscript of an array is checked
    /// against its dimension.
    pub(super) fn rewrite_lvalue(&mut self, node: &Node<'a>, violation: Option<&str>) -> Lvalue<'a> {
        let mut lvalue = Lvalue {
            code: String::new(),
            object: Object::Unknown,
            is_addressable: true,
            needs_range_check: false,
            has_checked_subscript: false,
            is_proven: false,
            is_member: false,
        };
        let mut codes = Vec::new();
        match node.kind {
            NodeKind::Variable(index) => lvalue.object = self.get_variable_object(index),
            NodeKind::Parentheses | NodeKind::Member => {
                lvalue = self.rewrite_lvalue(&node.children[0], violation);
                codes.push(std::mem::take(&mut lvalue.code));
            }
            NodeKind::Subscript if let Type::Array(_, length) = node.children[0].value_type => {
                lvalue = self.rewrite_lvalue(&node.children[0], violation);
                let mut index = self.rewrite(&node.children[1]);
                match (length, violation.filter(|_| self.checks.bounds)) {
                    (Some(length), _) if node.children[1].value.is_some_and(|index| index < length) => {}
                    (Some(length), Some(_))
                        if self
                            .proof
                            .as_mut()
                            .is_some_and(|proof| proof.assume_below(&node.children[1], length)) => {}
                    (Some(length), Some(violation)) => {
                        index = format!("ks_check_subscript(({index}), {length}, &{violation}_subscript)");
                        lvalue.has_checked_subscript = true;
                    }
                    _ => lvalue.needs_range_check = true,
                }
                codes = vec![std::mem::take(&mut lvalue.code), index];
            }
            NodeKind::Subscript | NodeKind::Dereference | NodeKind::Arrow => {
                let (pointer, object) = self.rewrite_with_object(&node.children[0]);
                let is_useful = violation.is_some() && (self.checks.bounds || self.checks.uninit);
                if let (Some(proof), [pointer, index], true) =
                    (&mut self.proof, &node.children[..], is_useful)
                {
                    lvalue.is_proven = proof.assume_inside(pointer, index);
                }
                (lvalue.object, lvalue.needs_range_check) = (object, !lvalue.is_proven);
                codes.push(pointer);
                codes.extend(node.children.get(1).map(|index| self.rewrite(index)));
            }
            _ => {
                let is_array = matches!(node.value_type, Type::Array(..));
                let code = if is_array { self.rewrite_children(node) } else { self.rewrite(node) };
                return Lvalue { code, is_addressable: false, ..lvalue };
            }
        }
        lvalue.is_member |= matches!(node.kind, NodeKind::Member | NodeKind::Arrow);
        Lvalue { code: replace_children(node, codes), ..lvalue }
    }

    /// Returns the statements that report `access` and set its violation, if it is out of bounds.
    fn generate_bounds_check(&mut self, access: &Access<'_, 'a>) -> String {
        let Access { node, object, violation, pointer, report_condition, .. } = access;
        let mut tests = Vec::new();
        if access.has_checked_subscript {
            let values = ["x", "y"].map(|component| format!("{violation}_subscript.{component}"));
            tests.push((format!("{} >= 0", values[1]), values));
        }
        if self.checks.bounds && access.needs_range_check && !matches!(object, Object::Unknown) {
            let index = format!("ks_get_outside_index({})", access.format_element_arguments());
            let length = format!("{}.y / sizeof(*{pointer})", object.get_code());
            tests.push((format!("!ks_is_inside({})", access.format_range_arguments()), [index, length]));
        }

        let error =
            if access.is_write { AutomaticError::OutOfBoundsWrite } else { AutomaticError::OutOfBoundsRead };
        let generate_test = |(condition, values): (String, [String; 2])| {
            let report = self.generate_access_report(error, node, object.get_name(), &values);
            format!("if (KS_UNLIKELY({condition})) {{ {violation} = 1; if ({report_condition}) {report} }}")
        };
        Vec::from_iter(tests.into_iter().map(generate_test)).join(" else ")
    }

    /// Returns the statements that check `access`, and declare its violation.
    pub(super) fn generate_access_checks(&mut self, access: &Access<'_, 'a>) -> String {
        let Access { node, object, violation, report_condition, .. } = access;
        let mut code = format!("int {violation} = 0; {}", self.generate_bounds_check(access));
        let mut unchecked_conditions = Vec::new();
        if self.checks.bounds && access.needs_range_check && self.may_be_unknown(object) {
            unchecked_conditions.push(format!("ks_is_unknown({})", object.get_code()));
        }

        let suffix =
            self.find_shadow_suffix(access.space, object).filter(|_| !(access.is_proven && access.is_read));
        let arguments = access.format_range_arguments();
        if let Some(suffix) = suffix.filter(|_| access.is_read) {
            let state = self.allocate_name("state");
            let index = [access.format_index()];
            let report = self.generate_access_report(
                AutomaticError::UninitializedRead,
                node,
                object.get_name(),
                &index,
            );
            code += &format!(
                "int {state} = !{violation} && {report_condition} ? ks_test_{suffix}({arguments}) : KS_READ_IS_VALID; \
                 if (KS_UNLIKELY({state} == KS_READ_IS_UNWRITTEN)) {report}"
            );
            unchecked_conditions.push(format!("{state} == KS_READ_IS_UNCHECKED"));
        }
        if let Some(suffix) = suffix.filter(|_| access.is_write) {
            let suffix = if access.is_proven { "proven" } else { suffix };
            code += &format!("if (!{violation}) ks_mark_{suffix}({arguments});");
        }
        self.output.program.has_unknown_writes |=
            access.is_write && access.space != AddressSpace::Local && self.may_be_unknown(object);

        if !unchecked_conditions.is_empty() {
            let report = self.generate_unchecked_report(node, object.get_name());
            code += &format!(
                "if (KS_UNLIKELY({}) && {report_condition}) {report}",
                unchecked_conditions.join(" || ")
            );
        }
        code
    }

    /// Returns the statement that reports a NaN in `value`, which `access` stores.
    pub(super) fn generate_store_check(
        &mut self,
        access: &Access<'_, 'a>,
        value: &str,
        value_type: &Type,
    ) -> String {
        if !self.checks_store(access.space, value_type) {
            return String::new();
        }
        let report = self.generate_access_report(
            AutomaticError::NanStore,
            access.node,
            access.object.get_name(),
            &[access.format_index()],
        );
        format!("if (KS_UNLIKELY(ks_classify_lanes({value}) & KS_NAN_LANES)) {report}")
    }

    fn checks_store(&self, space: AddressSpace, value_type: &Type) -> bool {
        self.checks.nan && space == AddressSpace::Global && value_type.may_be_float()
    }

    /// Returns the guarded form of the lvalue `node`, or its plain code if it needs no guard and none `is_required`.
    fn guard_lvalue<'n>(
        &mut self,
        node: &'n Node<'a>,
        (is_read, is_write): (bool, bool),
        is_required: bool,
    ) -> Result<GuardedLvalue<'n, 'a>, String> {
        let (base, components) = split_components(node);
        if base.value_type == Type::Opaque {
            return Err(self.rewrite_handle(base));
        }
        let violation = self.allocate_name("violation");
        let lvalue = self.rewrite_lvalue(base, Some(&violation));
        let is_initialized = lvalue.is_proven && is_read && self.checks.uninit;
        if let Some(proof) = self.proof.as_mut().filter(|_| is_initialized) {
            proof.assume_initialized(lvalue.object.get_code());
        }

        let mut suffix = String::new();
        let mut setup = String::new();
        for component in &components {
            suffix += &match component.children.get(1) {
                Some(index) if index.is_constant => format!("[{}]", self.rewrite(index)),
                Some(index) => {
                    if self.checks.bounds {
                        setup += &self.generate_unchecked_report(component, None);
                    }
                    format!("[{}]", self.evaluate_operand(index, &mut setup))
                }
                None => quote_tokens(component.tokens.end - 2..component.tokens.end),
            };
        }

        let needs_bounds = self.checks.bounds && lvalue.needs_range_check || lvalue.has_checked_subscript;
        let needs_guard = needs_bounds
            || is_required
            || !setup.is_empty()
            || !is_initialized && self.find_shadow_suffix(base.space, &lvalue.object).is_some();
        if lvalue.has_checked_subscript {
            setup += &format!("long2 {violation}_subscript = KS_NO_INVALID_SUBSCRIPT;");
        }
        if !lvalue.is_addressable {
            if needs_bounds {
                setup += &self.generate_unchecked_report(node, None);
            }
            let code = lvalue.code + &suffix;
            return Err(if setup.is_empty() { code } else { format!("({{ {setup} {code}; }})") });
        }
        if !needs_guard {
            return Err(lvalue.code + &suffix);
        }

        let mut pointer = self.allocate_name("pointer");
        setup += &format!("__auto_type {pointer} = &({});", lvalue.code);
        if lvalue.is_member || self.has_alignment_attributes {
            // A plain pointer would lose the aliasing of a union's member, and the alignment of a packed one.
            let alignment = if self.has_alignment_attributes { ", aligned(1)" } else { "" };
            setup += &format!(
                "typedef __typeof__(*{pointer}) __attribute__((may_alias{alignment})) {pointer}_type; \
                 {pointer}_type *{pointer}_alias = {pointer};"
            );
            pointer += "_alias";
        }
        let access = Access {
            node,
            element_count: "1".to_owned(),
            object: lvalue.object,
            space: base.space,
            violation,
            needs_range_check: lvalue.needs_range_check,
            has_checked_subscript: lvalue.has_checked_subscript,
            is_proven: lvalue.is_proven && !lvalue.needs_range_check,
            is_read,
            is_write,
            report_condition: "1",
            pointer,
        };
        setup += &self.generate_access_checks(&access);
        Ok(GuardedLvalue { setup, target: format!("(*{}){suffix}", access.pointer), access })
    }

    /// Rewrites an lvalue such as an event, which cannot be copied to a temporary. A subscript is counted as unchecked.
    fn rewrite_handle(&mut self, node: &Node<'a>) -> String {
        match (node.kind, &node.children[..]) {
            (NodeKind::Subscript, [array, index]) if self.checks.bounds && !index.is_constant => {
                let report = self.generate_unchecked_report(node, None);
                replace_children(
                    node,
                    [self.rewrite(array), format!("({{ {report} {}; }})", self.rewrite(index))],
                )
            }
            _ => self.rewrite_lvalue(node, None).code,
        }
    }

    /// Declares a zero of the type of `target`, and returns its name.
    fn declare_zero(&mut self, target: &str, value_type: &Type, setup: &mut String) -> String {
        let name = self.allocate_name("element");
        let zero = if matches!(value_type, Type::Record(_)) { "{}" } else { "0" };
        *setup += &format!("__typeof__(((void)0, {target})) {name} = {zero};");
        name
    }

    pub(super) fn rewrite_read(&mut self, node: &Node<'a>) -> String {
        if matches!(node.kind, NodeKind::Variable(_)) && node.space != AddressSpace::Local {
            return quote_tokens(node.tokens.clone());
        }
        match self.guard_lvalue(node, (true, false), false) {
            Ok(GuardedLvalue { mut setup, target, access }) => {
                let element = self.declare_zero(&target, &node.value_type, &mut setup);
                format!("({{ {setup} if (!{}) {element} = {target}; {element}; }})", access.violation)
            }
            Err(code) => code,
        }
    }

    /// Like `evaluate_operand`, but leaves a multiplication in the result, where the compiler can still fuse it.
    fn evaluate_addend(&mut self, node: &Node<'a>, setup: &mut String) -> String {
        let inner = node.strip_parentheses();
        match inner.kind {
            NodeKind::Negation => format!("(-{})", self.evaluate_addend(&inner.children[0], setup)),
            NodeKind::Binary("*") => {
                let left = self.evaluate_operand(&inner.children[0], setup);
                format!("({left} * {})", self.evaluate_operand(&inner.children[1], setup))
            }
            _ => self.evaluate_operand(node, setup),
        }
    }

    /// Rewrites an assignment or an increment. As in Clang, the right operand is evaluated first.
    pub(super) fn rewrite_write(&mut self, node: &Node<'a>) -> String {
        let (target_node, value_node) = (&node.children[0], node.children.get(1));
        let operator = if let NodeKind::Assignment(operator) = node.kind { operator } else { "" };
        let division = operator.strip_suffix('=').filter(|operator| {
            ["/", "%"].contains(operator) && self.checks_division(target_node, &node.children[1])
        });
        let is_required = division.is_some() || self.checks_store(target_node.space, &target_node.value_type);
        let GuardedLvalue { setup: target_setup, target, access } =
            match self.guard_lvalue(target_node, (operator != "=", true), is_required) {
                Ok(guarded) => guarded,
                Err(code) => {
                    let value = value_node.map(|value| self.rewrite_escaping(value));
                    return replace_children(node, [code].into_iter().chain(value));
                }
            };

        let mut setup = String::new();
        let value = match value_node {
            Some(value) if ["+=", "-="].contains(&operator) => self.evaluate_addend(value, &mut setup),
            Some(value) => self.evaluate_operand(value, &mut setup),
            None => String::new(),
        };
        setup += &target_setup;
        let element = self.declare_zero(&target, &node.value_type, &mut setup);
        if access.is_read {
            setup += &format!("if (!{}) {element} = {target};", access.violation);
        }
        let update = match (node.kind, division) {
            (NodeKind::Increment { operator, is_prefix: true }, _) => format!("{operator}{element}"),
            (NodeKind::Increment { operator, .. }, _) => format!("{element}{operator}"),
            (_, Some(division)) => {
                format!("{element} = {}", self.generate_division(node, division, &element, &value))
            }
            _ => format!("{element} {operator} {value}"),
        };
        let result = self.store_value(&update, &mut setup);
        let store_check = self.generate_store_check(&access, &element, &node.value_type);
        format!(
            "({{ {setup} if (!{}) {{ {target} = {element}; {store_check} }} {result}; }})",
            access.violation
        )
    }
}
