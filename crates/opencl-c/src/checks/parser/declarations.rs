//! Parses types and declarations.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Parser, Result, Symbol};
use crate::checks::builtins::{find_builtin_type, is_wide_integer_type};
use crate::checks::syntax::{AddressSpace, Function, Node, NodeKind, NumberKind, Type, Variable};

const QUALIFIERS: [&str; 21] = [
    "const",
    "volatile",
    "restrict",
    "inline",
    "private",
    "read_only",
    "write_only",
    "read_write",
    "global",
    "local",
    "constant",
    "generic",
    "kernel",
    "kernel_exec",
    "static",
    "extern",
    "typedef",
    "register",
    "auto",
    "nosvm",
    "pipe",
];

#[derive(Clone, Default)]
struct Qualifiers {
    space: AddressSpace,
    is_const: bool,
    is_volatile: bool,
    is_kernel: bool,
    is_static: bool,
    is_typedef: bool,
}

#[derive(Clone)]
struct Declarator<'a> {
    name: Option<&'a str>,
    /// `None` for `__auto_type`.
    value_type: Option<Type>,
    qualifiers: Qualifiers,
    /// The index of the `(` of a function's parameters.
    parameters_start: Option<usize>,
    has_empty_dimension: bool,
    has_wide_integer_specifiers: bool,
}

/// Returns the qualifier that `word` spells, with or without underscores.
fn find_qualifier(word: &str) -> Option<&str> {
    let stem = word.strip_prefix("__").map_or(word, |stem| stem.trim_end_matches("__"));
    QUALIFIERS.contains(&stem).then_some(stem)
}

impl<'a> Parser<'_, 'a> {
    pub(super) fn is_declaration_start(&self, offset: usize) -> bool {
        let word = self.peek(offset);
        match self.find_symbol(word, false) {
            Some(symbol) => matches!(symbol, Symbol::Typedef(..)),
            None => {
                find_qualifier(word).is_some()
                    || find_builtin_type(word).is_some()
                    || [
                        "struct",
                        "union",
                        "enum",
                        "typeof",
                        "__typeof",
                        "__typeof__",
                        "__auto_type",
                        "_Static_assert",
                    ]
                    .contains(&word)
            }
        }
    }

    fn parse_qualifiers(&mut self, qualifiers: &mut Qualifiers) {
        loop {
            self.skip_attributes();
            match find_qualifier(self.peek(0)) {
                None => return,
                // Before OpenCL C 2.0, these are identifiers.
                Some("generic" | "pipe") if "=;,)[".contains(self.peek(1)) => return,
                Some("global") => qualifiers.space = AddressSpace::Global,
                Some("local") => qualifiers.space = AddressSpace::Local,
                Some("constant") => qualifiers.space = AddressSpace::Constant,
                Some("const") => qualifiers.is_const = true,
                Some("volatile") => qualifiers.is_volatile = true,
                Some("kernel_exec") => {
                    qualifiers.is_kernel = true;
                    self.position += 1;
                    self.skip_brackets();
                    continue;
                }
                Some("kernel") => qualifiers.is_kernel = true,
                Some("static" | "extern") => qualifiers.is_static = true,
                Some("typedef") => qualifiers.is_typedef = true,
                Some(_) => {}
            }
            self.position += 1;
        }
    }

    fn parse_specifiers(&mut self) -> Result<Declarator<'a>> {
        let start = self.position;
        let (mut qualifiers, mut value_type, mut is_inferred) = (Qualifiers::default(), None, false);
        loop {
            self.parse_qualifiers(&mut qualifiers);
            let word = self.peek(0);
            let is_first = value_type.is_none() && !is_inferred;
            if self.accept("struct") || self.accept("union") {
                value_type = Some(self.parse_nested(Self::parse_record)?);
            } else if self.accept("enum") {
                self.parse_enumeration()?;
                value_type = Some(Type::INTEGER);
            } else if self.accept("__auto_type") {
                is_inferred = true;
            } else if self.accept("typeof") || self.accept("__typeof") || self.accept("__typeof__") {
                self.expect("(")?;
                value_type = Some(if self.is_declaration_start(0) {
                    self.parse_type_name()?
                } else {
                    let operand = self.parse_expression()?;
                    qualifiers.space = operand.space;
                    operand.value_type
                });
                self.expect(")")?;
            } else if is_first && let Some(Symbol::Typedef(aliased, space)) = self.find_symbol(word, false) {
                value_type = Some(aliased.clone());
                if *space != AddressSpace::Unqualified {
                    qualifiers.space = *space;
                }
                self.position += 1;
            } else if let Some(builtin) = find_builtin_type(word)
                && (is_first
                    || ["char", "short", "int", "long", "double", "signed", "unsigned"].contains(&word))
            {
                value_type = Some(builtin);
                self.position += 1;
            } else if is_first {
                return Err(self.make_syntax_error("a known type"));
            } else {
                return Ok(Declarator {
                    name: None,
                    value_type,
                    qualifiers,
                    parameters_start: None,
                    has_empty_dimension: false,
                    has_wide_integer_specifiers: is_wide_integer_type(
                        &self.unit.tokens[start..self.position],
                    ),
                });
            }
        }
    }

    fn parse_record(&mut self) -> Result<Type> {
        self.skip_attributes();
        let tag = self.accept_identifier();
        let has_body = self.accept("{");
        let declared = tag.and_then(|tag| match has_body {
            true => self.scopes.last()?.get(&(tag, true)),
            false => self.find_symbol(tag, true),
        });
        let index = if let Some(&Symbol::Record(index)) = declared { index } else { self.records.len() };
        if index == self.records.len() {
            self.records.push(FxHashMap::default());
            if let Some(tag) = tag {
                self.define_symbol(tag, Symbol::Record(index));
            }
        }

        while has_body && !self.accept("}") {
            if self.skip_directive() || self.accept(";") {
                continue;
            }
            let specifiers = self.parse_specifiers()?;
            loop {
                let field = self.parse_declarator(specifiers.clone())?;
                match (field.name, field.value_type) {
                    // A last member of one element may stand for an array of any length.
                    (Some(name), Some(Type::Array(element, Some(0 | 1)))) => {
                        self.records[index].insert(name, Type::Array(element, None));
                    }
                    (Some(name), Some(field_type)) => _ = self.records[index].insert(name, field_type),
                    (None, Some(Type::Record(anonymous))) => {
                        let fields = self.records[anonymous].clone();
                        self.records[index].extend(fields);
                    }
                    _ => {}
                }
                if !self.accept(",") {
                    break;
                }
            }
        }
        Ok(Type::Record(index))
    }

    fn parse_enumeration(&mut self) -> Result<()> {
        self.skip_attributes();
        self.accept_identifier();
        if !self.accept("{") {
            return Ok(());
        }
        while let Some(name) = self.accept_identifier() {
            if self.accept("=") {
                self.parse_conditional()?;
            }
            self.define_symbol(name, Symbol::Enumerator);
            self.accept(",");
        }
        self.expect("}")
    }

    fn parse_declarator(&mut self, mut declarator: Declarator<'a>) -> Result<Declarator<'a>> {
        self.skip_attributes();
        while self.accept("*") {
            let space = std::mem::take(&mut declarator.qualifiers.space);
            declarator.value_type =
                declarator.value_type.map(|pointee| Type::Pointer(Rc::new(pointee), space));
            self.parse_qualifiers(&mut declarator.qualifiers);
        }
        let inner_start = (self.peek(0) == "(").then_some(self.position + 1);
        match inner_start {
            Some(_) => self.skip_brackets(),
            None => declarator.name = self.accept_identifier(),
        }
        if self.peek(0) == "(" {
            declarator.parameters_start = Some(self.position);
            self.skip_brackets();
        }

        let mut lengths = Vec::new();
        while self.accept("[") {
            self.parse_qualifiers(&mut Qualifiers::default());
            declarator.has_empty_dimension |= self.peek(0) == "]";
            lengths.push(if self.peek(0) == "]" { None } else { self.parse_expression()?.value });
            self.expect("]")?;
        }
        for length in lengths.into_iter().rev() {
            declarator.value_type =
                declarator.value_type.map(|element| Type::Array(Rc::new(element), length));
        }

        if let Some(inner_start) = inner_start {
            let end = std::mem::replace(&mut self.position, inner_start);
            declarator = self.parse_nested(|parser| parser.parse_declarator(declarator))?;
            self.expect(")")?;
            self.position = end;
        }
        self.skip_attributes();
        Ok(declarator)
    }

    pub(super) fn parse_type_name(&mut self) -> Result<Type> {
        let specifiers = self.parse_nested(Self::parse_specifiers)?;
        self.parse_declarator(specifiers)?.value_type.ok_or_else(|| self.make_syntax_error("a type"))
    }

    fn add_variable(&mut self, declarator: &Declarator<'a>, value_type: Type) -> usize {
        let (index, qualifiers) = (self.tree.variables.len(), &declarator.qualifiers);
        let is_automatic = self.scopes.len() > 1 && !qualifiers.is_static;
        self.tree.variables.push(Variable {
            name: declarator.name.unwrap_or_default(),
            is_tracked_pointer: value_type.is_pointer()
                && is_automatic
                && qualifiers.space == AddressSpace::Unqualified,
            has_known_size: !declarator.has_empty_dimension || self.peek(0) == "=",
            has_shadow: qualifiers.space == AddressSpace::Local && self.is_uniform && self.scopes.len() == 3,
            is_wide_integer: declarator.has_wide_integer_specifiers && value_type == Type::INTEGER,
            assignment_count: 0,
            value_type,
            space: qualifiers.space,
            is_constant: false,
            value: None,
        });
        if let Some(name) = declarator.name {
            self.define_symbol(name, Symbol::Variable(index));
        }
        index
    }

    /// Returns whether the function has a body.
    fn parse_function(&mut self, declarator: &Declarator<'a>, parameters_start: usize) -> Result<bool> {
        let name = declarator.name.ok_or_else(|| self.make_syntax_error("a function name"))?;
        let return_type = declarator.value_type.clone().unwrap_or(Type::UNKNOWN);
        // Overloads may return different kinds of number.
        let common_type = match self.return_types.get(name) {
            Some(Type::Number(_)) if self.return_types[name] != return_type => Type::UNKNOWN,
            _ => return_type,
        };
        self.return_types.insert(name, common_type);

        let end = std::mem::replace(&mut self.position, parameters_start + 1);
        self.scopes.push(FxHashMap::default());
        let mut parameters = Vec::new();
        while self.peek(0) != ")" && !self.accept("...") {
            let specifiers = self.parse_specifiers()?;
            let mut parameter = self.parse_declarator(specifiers)?;
            let value_type = match parameter.value_type.take().unwrap_or(Type::UNKNOWN) {
                Type::Array(element, _) => {
                    Type::Pointer(element, std::mem::take(&mut parameter.qualifiers.space))
                }
                value_type => value_type,
            };
            parameter.has_empty_dimension = false;
            parameters.push(self.add_variable(&parameter, value_type));
            if self.peek(0) != ")" {
                self.expect(",")?;
            }
        }
        let parameters_end = std::mem::replace(&mut self.position, end);

        while self.skip_directive() {}
        let first_variable = self.tree.variables.len();
        let (is_kernel, start, mut body) = (declarator.qualifiers.is_kernel, self.position, None);
        if self.peek(0) == "{" {
            let mut nodes = Vec::new();
            self.is_uniform = is_kernel;
            self.parse_block(&mut nodes)?;
            body = Some(self.make_node(NodeKind::Other, start, nodes, Type::Opaque)?);
        }
        self.scopes.pop();
        let has_body = body.is_some();
        let body_variables = first_variable..self.tree.variables.len();
        self.tree.functions.push(Function {
            name,
            is_kernel,
            parameters,
            parameters_end,
            body_variables,
            body,
            for_loops: if has_body { std::mem::take(&mut self.for_loops) } else { Vec::new() },
            has_label: has_body && std::mem::take(&mut self.has_label),
        });
        Ok(has_body)
    }

    pub(super) fn parse_initializer_list(&mut self, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        self.expect("{")?;
        while !self.accept("}") {
            match self.peek(0) {
                "." => self.position += 2,
                "[" => self.skip_brackets(),
                "=" | "," => self.position += 1,
                "{" => self.parse_nested(|parser| parser.parse_initializer_list(nodes))?,
                _ => {
                    let value = self.parse_assignment()?;
                    if !value.is_constant {
                        nodes.push(self.make_escape(value)?);
                    }
                }
            }
        }
        Ok(())
    }

    fn parse_initializer(
        &mut self,
        declarator: &Declarator<'a>,
        index: usize,
        nodes: &mut Vec<Node<'a>>,
    ) -> Result<()> {
        let qualifiers = &declarator.qualifiers;
        let is_in_constant_space = qualifiers.space == AddressSpace::Constant;
        // The compiler evaluates these, so they must stay constant expressions.
        let is_static = qualifiers.is_static || is_in_constant_space;
        let nodes = if is_static { &mut Vec::new() } else { nodes };
        if self.peek(0) == "{" {
            self.tree.variables[index].is_tracked_pointer = false;
            return self.parse_initializer_list(nodes);
        }

        let value = self.parse_assignment()?;
        let variable = &mut self.tree.variables[index];
        if declarator.value_type.is_none() {
            variable.value_type = match value.get_pointee() {
                Some((pointee, space)) => Type::Pointer(Rc::new(pointee), space),
                None => value.value_type.clone(),
            };
            variable.is_tracked_pointer = variable.value_type.is_pointer() && !is_static;
        }
        if let Type::Number(kind) = variable.value_type
            && (qualifiers.is_const || is_in_constant_space)
            && !qualifiers.is_volatile
        {
            variable.is_constant = value.is_constant;
            // Every integer type but `bool` holds these values.
            variable.value =
                value.value.filter(|value| kind == NumberKind::Integer && (0..128).contains(value));
        }
        nodes.push(self.make_node(
            NodeKind::Initializer(index),
            value.tokens.start,
            vec![value],
            Type::Opaque,
        )?);
        Ok(())
    }

    pub(super) fn parse_declaration(&mut self, nodes: &mut Vec<Node<'a>>) -> Result<()> {
        if self.accept("_Static_assert") {
            self.skip_brackets();
            return self.expect(";");
        }
        let (specifiers, first_variable) = (self.parse_specifiers()?, self.tree.variables.len());
        loop {
            let declarator = self.parse_declarator(specifiers.clone())?;
            let value_type = declarator.value_type.clone().unwrap_or(Type::UNKNOWN);
            if let Some(parameters_start) = declarator.parameters_start {
                if self.parse_function(&declarator, parameters_start)? {
                    return Ok(());
                }
            } else if let Some(name) = declarator.name.filter(|_| declarator.qualifiers.is_typedef) {
                self.define_symbol(name, Symbol::Typedef(value_type, declarator.qualifiers.space));
            } else if declarator.name.is_some() {
                let index = self.add_variable(&declarator, value_type);
                if self.accept("=") {
                    self.parse_initializer(&declarator, index, nodes)?;
                }
            }
            if !self.accept(",") {
                break;
            }
        }
        self.expect(";")?;

        if self.tree.variables[first_variable..].iter().any(|variable| variable.has_shadow) {
            let kind =
                NodeKind::ShadowDeclaration { first_variable, end_variable: self.tree.variables.len() };
            nodes.push(self.make_node(kind, self.position - 1, Vec::new(), Type::Opaque)?);
        }
        Ok(())
    }
}
