//! Parses preprocessed OpenCL C. This file has the parser's state and the statements.

mod declarations;
mod expressions;

use std::fmt::Display;

use rustc_hash::FxHashMap;

use super::syntax::{AddressSpace, ForLoop, Node, NodeKind, SyntaxTree, Type};
use crate::PassError;
use crate::functions::UnitStructure;
use crate::lexer::{Token, TokenKind};
use crate::preprocess::PreprocessedUnit;

/// Bounds the recursion of the parser, which runs on the application's stack.
const MAX_NESTING: usize = 160;
/// Bounds the recursion of the rewriter. A chain of operators adds height but no nesting.
const MAX_HEIGHT: usize = 400;

type Result<T> = std::result::Result<T, PassError>;

#[derive(Clone)]
enum Symbol {
    Variable(usize),
    Typedef(Type, AddressSpace),
    Enumerator,
    Record(usize),
}

struct Parser<'u, 'a> {
    unit: &'u PreprocessedUnit<'a>,
    structure: &'u UnitStructure<'a>,
    position: usize,
    nesting: usize,
    /// A key's flag is set for the tag of a struct or a union.
    scopes: Vec<FxHashMap<(&'a str, bool), Symbol>>,
    records: Vec<FxHashMap<&'a str, Type>>,
    return_types: FxHashMap<&'a str, Type>,
    /// Whether every work item of a group reaches the current position of a kernel, if that is in its outermost block.
    is_uniform: bool,
    /// Those of the current function.
    for_loops: Vec<ForLoop>,
    has_label: bool,
    tree: SyntaxTree<'a>,
}

pub(super) fn parse_unit<'a>(
    unit: &PreprocessedUnit<'a>,
    structure: &UnitStructure<'a>,
) -> Result<SyntaxTree<'a>> {
    let mut parser = Parser {
        unit,
        structure,
        position: 0,
        nesting: 0,
        scopes: vec![FxHashMap::default()],
        records: Vec::new(),
        return_types: FxHashMap::default(),
        is_uniform: false,
        for_loops: Vec::new(),
        has_label: false,
        tree: SyntaxTree::default(),
    };
    while parser.position < unit.tokens.len() {
        if !parser.skip_directive() && !parser.accept(";") {
            parser.parse_declaration(&mut Vec::new())?;
        }
    }
    Ok(parser.tree)
}

impl<'a> Parser<'_, 'a> {
    fn get_token(&self, offset: usize) -> Option<&Token<'a>> {
        self.unit.tokens.get(self.position + offset)
    }

    fn peek(&self, offset: usize) -> &'a str {
        self.get_token(offset).map_or("", |token| token.text)
    }

    fn has_kind(&self, kind: TokenKind) -> bool {
        self.get_token(0).is_some_and(|token| token.kind == kind)
    }

    fn accept(&mut self, text: &str) -> bool {
        let is_match = self.peek(0) == text;
        self.position += usize::from(is_match);
        is_match
    }

    fn accept_identifier(&mut self) -> Option<&'a str> {
        let name = self.has_kind(TokenKind::Identifier).then(|| self.peek(0))?;
        self.position += 1;
        Some(name)
    }

    fn make_error(&self, message: impl Display) -> PassError {
        let span = self.get_token(0).or(self.unit.tokens.last()).map(|token| token.span);
        self.unit.files.make_error(span.unwrap_or_default(), message)
    }

    fn make_syntax_error(&self, expected: &str) -> PassError {
        self.make_error(format_args!("expected {expected}, but found `{}`", self.peek(0)))
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text) { Ok(()) } else { Err(self.make_syntax_error(&format!("`{text}`"))) }
    }

    fn skip_brackets(&mut self) {
        self.position = self.structure.find_closing_bracket(self.position) + 1;
    }

    fn skip_directive(&mut self) -> bool {
        let is_directive = self.has_kind(TokenKind::Directive);
        self.position += usize::from(is_directive);
        is_directive
    }

    fn skip_attributes(&mut self) {
        while ["__attribute__", "__attribute", "_Alignas"].contains(&self.peek(0)) {
            self.position += 1;
            self.skip_brackets();
        }
    }

    fn find_symbol(&self, name: &'a str, is_tag: bool) -> Option<&Symbol> {
        self.scopes.iter().rev().find_map(|scope| scope.get(&(name, is_tag)))
    }

    fn define_symbol(&mut self, name: &'a str, symbol: Symbol) {
        let key = (name, matches!(symbol, Symbol::Record(_)));
        self.scopes.last_mut().expect("the file scope is never removed").insert(key, symbol);
    }

    fn parse_nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(
                self.make_error(format_args!("the code is nested more than {MAX_NESTING} levels deep"))
            );
        }
        self.nesting += 1;
        let result = parse(self);
        self.nesting -= 1;
        result
    }

    /// Makes a node of the tokens from `start` to the current position.
    fn make_node(
        &self,
        kind: NodeKind<'a>,
        start: usize,
        children: Vec<Node<'a>>,
        value_type: Type,
    ) -> Result<Node<'a>> {
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_HEIGHT {
            return Err(
                self.make_error(format_args!("an expression has more than {MAX_HEIGHT} levels of operators"))
            );
        }
        let (tokens, space) = (start..self.position, AddressSpace::Unqualified);
        Ok(Node { kind, tokens, children, value_type, space, is_constant: false, value: None, height })
    }

    /// Wraps a value that is returned or put in an aggregate.
    fn make_escape(&self, value: Node<'a>) -> Result<Node<'a>> {
        let tokens = value.tokens.clone();
        Ok(Node { tokens, ..self.make_node(NodeKind::Escape, 0, vec![value], Type::Opaque)? })
    }

    /// Parses a block, and appends its expressions to `nodes`.
    fn parse_block(&mut self, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        self.expect("{")?;
        self.scopes.push(FxHashMap::default());
        while !self.accept("}") {
            self.parse_statement(nodes)?;
        }
        self.scopes.pop();
        Ok(())
    }

    fn parse_condition(&mut self, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        self.position += 1;
        self.expect("(")?;
        self.parse_optional_expression(")", nodes)
    }

    fn parse_optional_expression(&mut self, terminator: &str, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        if self.peek(0) != terminator {
            nodes.push(self.parse_expression()?);
        }
        self.expect(terminator)
    }

    fn skip_statement_prefixes(&mut self) -> Result<()> {
        loop {
            self.skip_attributes();
            if self.accept("case") {
                self.parse_conditional()?;
                if self.accept("...") {
                    self.parse_conditional()?;
                }
                self.expect(":")?;
                self.has_label = true;
            } else if self.has_kind(TokenKind::Identifier) && self.peek(1) == ":" {
                self.is_uniform = false;
                self.has_label = true;
                self.position += 2;
            } else if !self.skip_directive() {
                return Ok(());
            }
        }
    }

    fn parse_statement(&mut self, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        self.parse_nested(|parser| parser.parse_statement_unguarded(nodes))
    }

    fn parse_statement_unguarded(&mut self, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        self.skip_statement_prefixes()?;
        match self.peek(0) {
            "}" => Ok(()),
            "{" => self.parse_block(nodes),
            "if" => loop {
                self.parse_condition(nodes)?;
                self.parse_statement(nodes)?;
                if !self.accept("else") {
                    return Ok(());
                }
                if self.peek(0) != "if" {
                    return self.parse_statement(nodes);
                }
            },
            "while" | "switch" => {
                self.parse_condition(nodes)?;
                self.parse_statement(nodes)
            }
            "do" => {
                self.position += 1;
                self.parse_statement(nodes)?;
                self.parse_condition(nodes)?;
                self.expect(";")
            }
            "for" => {
                self.position += 1;
                self.expect("(")?;
                self.scopes.push(FxHashMap::default());
                self.parse_statement(nodes)?;
                let condition_start = self.position;
                self.parse_optional_expression(";", nodes)?;
                let step_start = self.position;
                self.parse_optional_expression(")", nodes)?;
                let body_start = self.position;
                self.parse_statement(nodes)?;
                self.for_loops.push(ForLoop { condition_start, step_start, body: body_start..self.position });
                self.scopes.pop();
                Ok(())
            }
            "return" => {
                self.is_uniform = false;
                self.position += 1;
                if self.peek(0) != ";" {
                    let value = self.parse_expression()?;
                    nodes.push(self.make_escape(value)?);
                }
                self.expect(";")
            }
            "goto" => {
                self.is_uniform = false;
                self.position += 2;
                self.expect(";")
            }
            "break" | "continue" => {
                self.position += 1;
                self.expect(";")
            }
            "asm" | "__asm" | "__asm__" => Err(self.make_error("inline assembly is not supported")),
            _ if self.is_declaration_start(0) => self.parse_declaration(nodes),
            _ => self.parse_optional_expression(";", nodes),
        }
    }
}
