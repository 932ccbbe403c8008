//! Parses expressions, and infers their types.

use std::rc::Rc;

use kernscope_core::SiteKind;

use super::{Parser, Result, Symbol};
use crate::checks::builtins::infer_return_type;
use crate::checks::syntax::{AddressSpace, Node, NodeKind, NumberKind, Type};
use crate::lexer::TokenKind;

const ASSIGNMENT_OPERATORS: [&str; 11] = ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="];

fn get_precedence(operator: &str) -> Option<u8> {
    Some(match operator {
        "||" => 1,
        "&&" => 2,
        "|" => 3,
        "^" => 4,
        "&" => 5,
        "==" | "!=" => 6,
        "<" | ">" | "<=" | ">=" => 7,
        "<<" | ">>" => 8,
        "+" | "-" => 9,
        "*" | "/" | "%" => 10,
        _ => return None,
    })
}

/// Values are limited to the range in which `int` and `uint` agree.
fn limit_value(value: i64) -> Option<i64> {
    (0..=i32::MAX.into()).contains(&value).then_some(value)
}

fn evaluate_binary(operator: &str, left: i64, right: i64) -> Option<i64> {
    limit_value(match operator {
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left.checked_div(right)?,
        "%" => left.checked_rem(right)?,
        "<<" if right < 31 => left << right,
        ">>" if right < 31 => left >> right,
        _ => return None,
    })
}

fn parse_number(text: &str) -> (Type, Option<i64>) {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(['u', 'l']);
    let (digits, radix) = match digits.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    if digits.contains(['.', if radix == 16 { 'p' } else { 'e' }]) {
        return (Type::Number(NumberKind::Float), None);
    }
    (Type::INTEGER, i64::from_str_radix(digits, radix).ok().and_then(limit_value))
}

/// The type of `node` as an operand, where an array is converted to a pointer.
fn get_operand_type(node: &Node) -> Type {
    node.get_pointee()
        .map_or(node.value_type.clone(), |(pointee, space)| Type::Pointer(Rc::new(pointee), space))
}

fn get_common_type(left: &Node, right: &Node) -> Type {
    match (&left.value_type, &right.value_type) {
        (Type::Number(left), Type::Number(right)) => Type::Number(*left.max(right)),
        (Type::Number(_), _) => get_operand_type(right),
        _ if left.value == Some(0) => get_operand_type(right),
        _ => match (left.get_pointee(), right.get_pointee_space()) {
            (Some((pointee, space)), Some(other_space)) if space != other_space && right.value != Some(0) => {
                Type::Pointer(Rc::new(pointee), AddressSpace::Unqualified)
            }
            _ => get_operand_type(left),
        },
    }
}

impl<'a> Parser<'_, 'a> {
    /// Makes a node that is constant if all its operands are.
    fn make_operation(
        &self,
        kind: NodeKind<'a>,
        start: usize,
        operands: Vec<Node<'a>>,
        value_type: Type,
    ) -> Result<Node<'a>> {
        let is_constant = operands.iter().all(|operand| operand.is_constant);
        Ok(Node { is_constant, ..self.make_node(kind, start, operands, value_type)? })
    }

    fn count_assignments(&mut self, target: &Node, count: usize) {
        if let Some(index) = target.get_variable() {
            let total = &mut self.tree.variables[index].assignment_count;
            *total = total.saturating_add(count);
        }
    }

    fn make_increment(&mut self, operator: &'a str, start: usize, operand: Node<'a>) -> Result<Node<'a>> {
        self.count_assignments(&operand, 1);
        let kind = NodeKind::Increment { operator, is_prefix: start < operand.tokens.start };
        let value_type = operand.value_type.clone();
        self.make_node(kind, start, vec![operand], value_type)
    }

    pub(super) fn parse_expression(&mut self) -> Result<Node<'a>> {
        let (start, mut left) = (self.position, self.parse_assignment()?);
        while self.accept(",") {
            let right = self.parse_assignment()?;
            let value_type = get_operand_type(&right);
            left = self.make_operation(NodeKind::Binary(","), start, vec![left, right], value_type)?;
        }
        Ok(left)
    }

    pub(super) fn parse_assignment(&mut self) -> Result<Node<'a>> {
        let (start, target) = (self.position, self.parse_conditional()?);
        let operator = self.peek(0);
        if !ASSIGNMENT_OPERATORS.contains(&operator) {
            return Ok(target);
        }
        self.position += 1;
        self.count_assignments(&target, 1);
        let (value, value_type) = (self.parse_nested(Self::parse_assignment)?, target.value_type.clone());
        self.make_node(NodeKind::Assignment(operator), start, vec![target, value], value_type)
    }

    pub(super) fn parse_conditional(&mut self) -> Result<Node<'a>> {
        let (start, condition) = (self.position, self.parse_binary(1)?);
        if !self.accept("?") {
            return Ok(condition);
        }
        let consequent = self.parse_nested(Self::parse_expression)?;
        self.expect(":")?;
        let alternative = self.parse_nested(Self::parse_conditional)?;
        let value_type = get_common_type(&consequent, &alternative);
        self.make_operation(
            NodeKind::Conditional,
            start,
            vec![condition, consequent, alternative],
            value_type,
        )
    }

    fn parse_binary(&mut self, min_precedence: u8) -> Result<Node<'a>> {
        let (start, mut left) = (self.position, self.parse_unary()?);
        while let Some(precedence) =
            get_precedence(self.peek(0)).filter(|&precedence| precedence >= min_precedence)
        {
            let operator = self.peek(0);
            self.position += 1;
            let right = self.parse_binary(precedence + 1)?;
            let value_type = match operator {
                "-" if right.is_pointer_or_array() => Type::INTEGER,
                "+" | "-" | "*" | "/" => get_common_type(&left, &right),
                _ => Type::INTEGER,
            };
            let value =
                left.value.zip(right.value).and_then(|(left, right)| evaluate_binary(operator, left, right));
            left = Node {
                value,
                ..self.make_operation(NodeKind::Binary(operator), start, vec![left, right], value_type)?
            };
        }
        Ok(left)
    }

    fn parse_unary(&mut self) -> Result<Node<'a>> {
        self.parse_nested(|parser| match parser.peek(0) {
            "(" if parser.is_declaration_start(1) => parser.parse_cast(),
            "sizeof" | "vec_step" | "_Alignof" | "__alignof" | "__alignof__" => parser.parse_size_query(),
            "++" | "--" | "&" | "*" | "+" | "-" | "~" | "!" | "__extension__" => {
                parser.parse_prefix_operation()
            }
            _ => {
                let primary = parser.parse_primary()?;
                parser.parse_postfix(primary)
            }
        })
    }

    /// The operand is not evaluated, so it is not a child.
    fn parse_size_query(&mut self) -> Result<Node<'a>> {
        let start = self.position;
        self.position += 1;
        if self.peek(0) == "(" && self.is_declaration_start(1) {
            self.skip_brackets();
        } else {
            self.parse_unary()?;
        }
        self.make_operation(NodeKind::Other, start, Vec::new(), Type::INTEGER)
    }

    fn parse_cast(&mut self) -> Result<Node<'a>> {
        let start = self.position;
        self.position += 1;
        let value_type = self.parse_type_name()?;
        self.expect(")")?;
        if self.peek(0) == "{" {
            let mut elements = Vec::new();
            self.parse_initializer_list(&mut elements)?;
            let literal = self.make_node(NodeKind::Other, start, elements, value_type)?;
            return self.parse_postfix(literal);
        }
        let operand = self.parse_unary()?;
        let value = operand.value.filter(|&value| value == 0 && value_type.is_pointer());
        Ok(Node { value, ..self.make_operation(NodeKind::Cast, start, vec![operand], value_type)? })
    }

    fn parse_prefix_operation(&mut self) -> Result<Node<'a>> {
        let (start, operator) = (self.position, self.peek(0));
        self.position += 1;
        let operand = self.parse_unary()?;
        let value_type = operand.value_type.clone();
        match operator {
            "*" => self.make_indirection(NodeKind::Dereference, start, vec![operand]),
            "&" => {
                self.count_assignments(&operand, usize::MAX);
                if let Some(index) = operand.get_variable() {
                    self.tree.variables[index].is_tracked_pointer = false;
                }
                let pointer = Type::Pointer(Rc::new(value_type), operand.space);
                self.make_node(NodeKind::AddressOf, start, vec![operand], pointer)
            }
            "++" | "--" => self.make_increment(operator, start, operand),
            "-" => self.make_operation(NodeKind::Negation, start, vec![operand], value_type),
            "!" => self.make_operation(NodeKind::Other, start, vec![operand], Type::INTEGER),
            _ => self.make_operation(NodeKind::Other, start, vec![operand], value_type),
        }
    }

    fn make_indirection(
        &self,
        kind: NodeKind<'a>,
        start: usize,
        operands: Vec<Node<'a>>,
    ) -> Result<Node<'a>> {
        let (pointee, space) = operands[0]
            .get_pointee()
            .ok_or_else(|| self.make_error("the type of a dereferenced operand is not known"))?;
        Ok(Node { space, ..self.make_node(kind, start, operands, pointee)? })
    }

    fn parse_member(&mut self, operand: Node<'a>, is_arrow: bool) -> Result<Node<'a>> {
        let name = self.accept_identifier().ok_or_else(|| self.make_syntax_error("a member name"))?;
        let container =
            if is_arrow { operand.get_pointee() } else { Some((operand.value_type.clone(), operand.space)) };
        let (kind, value_type, space) = match container {
            Some((Type::Record(index), space)) if let Some(field_type) = self.records[index].get(name) => {
                (if is_arrow { NodeKind::Arrow } else { NodeKind::Member }, field_type.clone(), space)
            }
            Some((vector @ Type::Number(_), space)) if !is_arrow => (NodeKind::Component, vector, space),
            Some((Type::Number(_), _)) => {
                return Err(self.make_error("`->` on a pointer to a vector is not supported"));
            }
            _ => return Err(self.make_error(format_args!("the type of the member `{name}` is not known"))),
        };
        Ok(Node { space, ..self.make_node(kind, operand.tokens.start, vec![operand], value_type)? })
    }

    fn parse_postfix(&mut self, mut operand: Node<'a>) -> Result<Node<'a>> {
        let start = operand.tokens.start;
        while let operator @ ("[" | "." | "->" | "++" | "--") = self.peek(0) {
            self.position += 1;
            let (value_type, space) = (operand.value_type.clone(), operand.space);
            operand = match operator {
                "[" => {
                    let index = self.parse_expression()?;
                    self.expect("]")?;
                    if operand.is_pointer_or_array() {
                        self.make_indirection(NodeKind::Subscript, start, vec![operand, index])?
                    } else if index.is_pointer_or_array() {
                        self.make_indirection(NodeKind::Subscript, start, vec![index, operand])?
                    } else {
                        Node {
                            space,
                            ..self.make_node(NodeKind::Component, start, vec![operand, index], value_type)?
                        }
                    }
                }
                "." | "->" => self.parse_member(operand, operator == "->")?,
                _ => self.make_increment(operator, start, operand)?,
            };
        }
        Ok(operand)
    }

    fn parse_call(&mut self, name: &'a str, start: usize) -> Result<Node<'a>> {
        if name.starts_with("__builtin_")
            && ["offsetof", "astype", "choose_expr"].iter().any(|end| name.ends_with(end))
        {
            return Err(self.make_error(format_args!("`{name}` is not supported")));
        }
        self.position += 1;
        // The name of an error or a stage is not an expression.
        if SiteKind::from_macro_name(name).is_some_and(|kind| kind == SiteKind::Raise || kind.has_stage()) {
            while !["", ",", ")"].contains(&self.peek(0)) {
                self.position += 1;
            }
            self.accept(",");
        }
        let mut arguments = Vec::new();
        while !self.accept(")") {
            arguments.push(self.parse_assignment()?);
            if self.peek(0) != ")" {
                self.expect(",")?;
            }
        }
        let value_type = match self.return_types.get(name) {
            Some(return_type) => return_type.clone(),
            None => infer_return_type(name, arguments.first().map(get_operand_type).as_ref()),
        };
        self.make_node(NodeKind::Call(name), start, arguments, value_type)
    }

    fn parse_identifier(&mut self, name: &'a str, start: usize) -> Result<Node<'a>> {
        let Some(&Symbol::Variable(index)) = self.find_symbol(name, false) else {
            // An enumerator, or a constant that the driver defines.
            let value = (name == "NULL").then_some(0);
            return Ok(Node {
                value,
                ..self.make_operation(NodeKind::Other, start, Vec::new(), Type::UNKNOWN)?
            });
        };
        let variable = &self.tree.variables[index];
        let node =
            self.make_node(NodeKind::Variable(index), start, Vec::new(), variable.value_type.clone())?;
        Ok(Node { space: variable.space, is_constant: variable.is_constant, value: variable.value, ..node })
    }

    fn parse_parentheses(&mut self, start: usize) -> Result<Node<'a>> {
        if self.peek(0) == "{" {
            let mut nodes = Vec::new();
            self.parse_block(&mut nodes)?;
            let result = nodes.pop_if(|last| last.tokens.end + 2 == self.position);
            let value_type = result.as_ref().map_or(Type::Opaque, get_operand_type);
            nodes.extend(result.map(|result| self.make_escape(result)).transpose()?);
            self.expect(")")?;
            return self.make_node(NodeKind::Other, start, nodes, value_type);
        }
        let inner = self.parse_expression()?;
        self.expect(")")?;
        let (value_type, space, value) = (inner.value_type.clone(), inner.space, inner.value);
        Ok(Node {
            space,
            value,
            ..self.make_operation(NodeKind::Parentheses, start, vec![inner], value_type)?
        })
    }

    fn parse_primary(&mut self) -> Result<Node<'a>> {
        let start = self.position;
        if let Some(name) = self.accept_identifier() {
            return if self.peek(0) == "(" {
                self.parse_call(name, start)
            } else {
                self.parse_identifier(name, start)
            };
        }
        if self.accept("(") {
            return self.parse_parentheses(start);
        }
        let (value_type, value) = match self.get_token(0).map(|token| token.kind) {
            Some(TokenKind::Number) => parse_number(self.peek(0)),
            Some(TokenKind::Character) => (Type::INTEGER, None),
            Some(TokenKind::String) => {
                while self.get_token(1).is_some_and(|next| next.kind == TokenKind::String) {
                    self.position += 1;
                }
                (Type::Pointer(Rc::new(Type::INTEGER), AddressSpace::Constant), None)
            }
            _ => return Err(self.make_syntax_error("an expression")),
        };
        self.position += 1;
        Ok(Node { value, ..self.make_operation(NodeKind::Other, start, Vec::new(), value_type)? })
    }
}
