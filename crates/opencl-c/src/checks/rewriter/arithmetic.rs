//! Checks divisions, and the results of floating-point operations.

use kernscope_core::AutomaticError;

use super::Rewriter;
use crate::checks::builtins::MathKind;
use crate::checks::syntax::{Node, NumberKind, Type};

fn get_result_kind(left: &Node, right: &Node) -> NumberKind {
    match (&left.value_type, &right.value_type) {
        (Type::Number(left), Type::Number(right)) => *left.max(right),
        _ => NumberKind::Unknown,
    }
}

impl<'a> Rewriter<'_, 'a> {
    pub(super) fn checks_division(&self, dividend: &Node, divisor: &Node) -> bool {
        let kind = get_result_kind(dividend, divisor);
        let is_enabled =
            self.checks.div && kind != NumberKind::Float || self.checks.nan && kind != NumberKind::Integer;
        is_enabled && divisor.value.is_none_or(|value| value == 0)
    }

    pub(super) fn rewrite_division(&mut self, node: &Node<'a>, operator: &str) -> String {
        if !self.checks_division(&node.children[0], &node.children[1]) {
            return self.rewrite_children(node);
        }
        let mut setup = String::new();
        let dividend = self.evaluate_operand(&node.children[0], &mut setup);
        let divisor = self.evaluate_operand(&node.children[1], &mut setup);
        format!("({{ {setup} {}; }})", self.generate_division(node, operator, &dividend, &divisor))
    }

    /// Names each operand of `node` that is a number. `values` has the code of each child.
    fn list_operand_fields(&self, node: &Node, values: &[String]) -> Vec<(String, String)> {
        let numbers = node.children.iter().zip(values).filter(|(operand, _)| !operand.is_pointer_or_array());
        numbers.map(|(operand, value)| (self.get_source_text(operand), value.clone())).collect()
    }

    /// Returns an expression for the checked quotient or remainder of two evaluated operands.
    pub(super) fn generate_division(
        &mut self,
        node: &Node<'a>,
        operator: &str,
        dividend: &str,
        divisor: &str,
    ) -> String {
        let kind = get_result_kind(&node.children[0], &node.children[1]);
        let values = [dividend.to_owned(), divisor.to_owned()];
        let result = self.allocate_name("quotient");
        let mut code = format!("__typeof__({dividend} {operator} {divisor}) {result} = {divisor};");
        if self.checks.div && kind != NumberKind::Float {
            let report = self.generate_operand_report(
                AutomaticError::DivisionByZero,
                node,
                &self.list_operand_fields(node, &values),
            );
            code += &format!(
                "if (KS_UNLIKELY(ks_has_integer_zero({result}))) {{ {report} \
                 {result} = KS_DIVIDE_NONZERO_LANES({dividend}, {operator}, {result}); }} else "
            );
        }
        code += &format!("{result} = {dividend} {operator} {divisor};");
        if kind != NumberKind::Integer && operator == "/" {
            code += &self.generate_result_check(node, MathKind::Lanewise, &result, &values);
        }
        format!("({{ {code} {result}; }})")
    }

    /// Returns the statements that report a NaN or an infinity in `result` that no operand explains.
    pub(super) fn generate_result_check(
        &mut self,
        node: &Node<'a>,
        kind: MathKind,
        result: &str,
        values: &[String],
    ) -> String {
        if !self.checks.nan {
            return String::new();
        }
        let fields = self.list_operand_fields(node, values);
        let mut operand_lanes =
            String::from_iter(fields.iter().map(|(_, value)| format!("ks_classify_lanes({value}) | "))) + "0";
        if kind == MathKind::Geometric {
            operand_lanes = format!("ks_spread_lanes({operand_lanes})");
        }
        let nan_report = self.generate_operand_report(AutomaticError::NanResult, node, &fields);
        let infinity_report = self.generate_operand_report(AutomaticError::InfResult, node, &fields);
        format!(
            "if (KS_UNLIKELY(ks_classify_lanes({result}))) {{ \
             uint ks_new_lanes = ks_find_new_lanes(ks_classify_lanes({result}), {operand_lanes}); \
             if (ks_new_lanes & KS_NAN_LANES) {nan_report} if (ks_new_lanes & ~KS_NAN_LANES) {infinity_report} }}"
        )
    }
}
