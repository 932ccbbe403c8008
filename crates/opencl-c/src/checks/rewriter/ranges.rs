//! Builds the condition under which a kernel's subscripts are in range for a whole work group.
//!
//! An index has a range if it is computed from ids, sizes, integer parameters, the counters of loops, and variables
//! that never change. The kernel evaluates those ranges on entry, with `device/ranges.h`.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::checks::builtins::is_wide_integer_type;
use crate::checks::syntax::{AddressSpace, ForLoop, Function, Node, NodeKind, SyntaxTree};
use crate::lexer::Token;

/// Bounds the recursion through operators and the initializers of variables.
const MAX_DEPTH: usize = 48;
const UNIFORM_FUNCTIONS: [&str; 5] =
    ["get_group_id", "get_local_size", "get_global_size", "get_num_groups", "get_global_offset"];
const ONE: &str = "ks_make_value_range(1)";

pub(super) struct RangeProof<'u, 'a> {
    tokens: &'u [Token<'a>],
    tree: &'u SyntaxTree<'a>,
    kernel: &'u Function<'a>,
    /// The kernel's full expressions, by their first token.
    expressions: FxHashMap<usize, &'u Node<'a>>,
    initializers: FxHashMap<usize, &'u Node<'a>>,
    /// The name of each variable's range, or `None` if it has none.
    variable_ranges: FxHashMap<usize, Option<String>>,
    declarations: String,
    conditions: BTreeSet<String>,
}

fn find_operation(operator: &str) -> Option<&'static str> {
    Some(match operator {
        "+" => "add",
        "-" => "subtract",
        "*" => "multiply",
        "/" => "divide",
        "%" => "reduce",
        "<<" => "shift_left",
        ">>" => "shift_right",
        _ => return None,
    })
}

impl<'u, 'a> RangeProof<'u, 'a> {
    pub fn new(tokens: &'u [Token<'a>], tree: &'u SyntaxTree<'a>, kernel: &'u Function<'a>) -> Self {
        let nodes = kernel.body.iter().flat_map(|body| &body.children);
        let get_initializer = |node: &'u Node<'a>| match node.kind {
            NodeKind::Initializer(index) => Some((index, &node.children[0])),
            _ => None,
        };
        Self {
            tokens,
            tree,
            kernel,
            expressions: nodes.clone().map(|node| (node.tokens.start, node)).collect(),
            initializers: nodes.filter_map(get_initializer).collect(),
            variable_ranges: FxHashMap::default(),
            declarations: String::new(),
            conditions: BTreeSet::new(),
        }
    }

    /// Returns the expression that is true if everything that was assumed holds, or `None` if nothing was.
    pub fn into_condition(self) -> Option<String> {
        let conditions = Vec::from_iter(self.conditions);
        (!conditions.is_empty()).then(|| format!("({{ {} {}; }})", self.declarations, conditions.join(" & ")))
    }

    /// Assumes that the `ks_object` called `object` has been written entirely.
    pub fn assume_initialized(&mut self, object: &str) {
        self.conditions.insert(format!("!{object}.w"));
    }

    /// Assumes that `index` is below `length`, and returns whether that can be evaluated.
    pub fn assume_below(&mut self, index: &Node, length: i64) -> bool {
        let condition = self.find_range(index, 0).map(|range| format!("({range}.y < {length})"));
        condition.map(|condition| self.conditions.insert(condition)).is_some()
    }

    /// Assumes that `pointer[index]` is inside its object, and returns whether that can be evaluated.
    pub fn assume_inside(&mut self, pointer: &Node, index: &Node) -> bool {
        let is_fixed_parameter = |variable: &usize| {
            self.kernel.parameters.contains(variable)
                && self.tree.variables[*variable].assignment_count == 0
                && pointer.get_pointee_space() != Some(AddressSpace::Local)
        };
        let Some(parameter) = pointer.get_variable().filter(is_fixed_parameter) else { return false };
        let Some(range) = self.find_range(index, 0) else { return false };

        let name = self.tree.variables[parameter].name;
        self.conditions.insert(format!(
            "ks_are_all_inside(ks_object_{parameter}, KS_ADDRESS({name}), sizeof(*{name}), {range})"
        ));
        true
    }

    /// Returns the code for the range of `node`.
    fn find_range(&mut self, node: &Node, depth: usize) -> Option<String> {
        if let Some(value) = node.value {
            return Some(format!("ks_make_value_range({value})"));
        }
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        match (node.kind, &node.children[..]) {
            (NodeKind::Variable(index), _) => self.find_variable_range(index, node.tokens.start, depth),
            (NodeKind::Parentheses, [inner]) => self.find_range(inner, depth),
            (NodeKind::Cast, [operand])
                if is_wide_integer_type(&self.tokens[node.tokens.start + 1..operand.tokens.start - 1]) =>
            {
                self.find_range(operand, depth)
            }
            (NodeKind::Binary("&"), [_, mask]) => {
                Some(format!("ks_join_ranges(ks_make_value_range(0), {})", self.find_range(mask, depth)?))
            }
            (NodeKind::Binary(operator), [left, right]) => Some(format!(
                "ks_{}_ranges({}, {})",
                find_operation(operator)?,
                self.find_range(left, depth)?,
                self.find_range(right, depth)?
            )),
            (NodeKind::Call(name), [Node { value: Some(dimension), .. }]) => match name {
                "get_global_id" => Some(format!("ks_make_global_id_range({dimension})")),
                "get_local_id" => Some(format!("ks_make_local_id_range({dimension})")),
                _ => UNIFORM_FUNCTIONS
                    .contains(&name)
                    .then(|| format!("ks_make_value_range({name}({dimension}))")),
            },
            _ => None,
        }
    }

    /// Returns the name of the range that the variable `index` has at the token `position`.
    fn find_variable_range(&mut self, index: usize, position: usize, depth: usize) -> Option<String> {
        let variable = Some(&self.tree.variables[index]).filter(|variable| variable.is_wide_integer)?;
        let counted_loop = match variable.assignment_count {
            0 => None,
            1 => Some(self.kernel.for_loops.iter().find(|for_loop| {
                let step = self.expressions.get(&for_loop.step_start).and_then(|step| step.children.first());
                for_loop.body.contains(&position) && step.and_then(Node::get_variable) == Some(index)
            })?),
            _ => return None,
        };
        if let Some(name) = self.variable_ranges.get(&index) {
            return name.clone();
        }

        // An initializer may refer to its own variable.
        self.variable_ranges.insert(index, None);
        let mut range = match self.initializers.get(&index) {
            Some(value) => self.find_range(value, depth)?,
            None if self.kernel.parameters.contains(&index)
                || variable.is_constant && !self.kernel.body_variables.contains(&index) =>
            {
                format!("ks_make_value_range({})", variable.name)
            }
            None => return None,
        };
        if let Some(for_loop) = counted_loop {
            range = self.find_counter_range(for_loop, index, &range, depth)?;
        }

        let name = format!("ks_range_{index}");
        self.declarations += &format!("ulong2 {name} = {range};");
        self.variable_ranges.insert(index, Some(name.clone()));
        Some(name)
    }

    /// Returns the range of the variable `index` in the body of `for_loop`, whose step is all that changes it.
    fn find_counter_range(
        &mut self,
        for_loop: &ForLoop,
        index: usize,
        start: &str,
        depth: usize,
    ) -> Option<String> {
        let condition = *self.expressions.get(&for_loop.condition_start)?;
        let [counter, limit] = &condition.children[..] else { return None };
        counter.get_variable().filter(|&counter| counter == index)?;
        let last = match condition.kind {
            NodeKind::Binary("<") => format!("ks_subtract_ranges({}, {ONE})", self.find_range(limit, depth)?),
            NodeKind::Binary("<=") => self.find_range(limit, depth)?,
            _ => return None,
        };

        let step = self.expressions[&for_loop.step_start];
        let increment = match step.kind {
            NodeKind::Increment { operator: "++", .. } => ONE.to_owned(),
            NodeKind::Assignment("+=") => self.find_range(&step.children[1], depth)?,
            _ => return None,
        };
        Some(format!("ks_make_counter_range({start}, {last}, {increment})"))
    }
}
