//! Finds the parameters of each function, and what the source shows it doing with the memory behind them.

use std::collections::BTreeMap;
use std::ops::Range;

use bumpalo::Bump;
use kernscope_core::Settings;
use rustc_hash::FxHashMap;

use crate::Source;
use crate::driver_macros::DriverConditions;
use crate::functions::{Function, UnitStructure};
use crate::lexer::{Token, TokenKind, split_arguments};
use crate::options::{AmbiguousOptionParser, Options};
use crate::parameters::split_parameters;
use crate::preprocess::run_preprocessor;

/// A pointer is followed through this many calls and copies.
const MAX_DEPTH: usize = 16;
const STORE_OPERATORS: [&str; 13] =
    ["=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"];
const STATEMENT_KEYWORDS: [&str; 3] = ["else", "do", "return"];

/// The strongest access that is certain to be in the source. A store through a pointer that cannot be followed is `Read`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryUse {
    Unused,
    Read,
    Atomic,
    Write,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParameterInfo {
    pub name: String,
    /// The declaration without the name.
    pub type_name: String,
    pub memory_use: MemoryUse,
}

struct Analyzer<'t, 'a> {
    tokens: &'t [Token<'a>],
    structure: &'t UnitStructure<'a>,
    /// `None` for an overloaded name.
    definitions: FxHashMap<&'a str, Option<&'t Function<'a>>>,
    /// For each token, the index of the innermost bracket that is open before it.
    enclosing_indices: Vec<usize>,
    /// By function and variable.
    results: FxHashMap<(&'a str, &'a str), MemoryUse>,
}

fn find_builtin_use(name: &str, argument_index: usize) -> MemoryUse {
    let has_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match argument_index {
        0 if has_prefix(&["write_image", "async_work_group_"]) => MemoryUse::Write,
        0 if has_prefix(&["atomic_", "atom_"]) && !has_prefix(&["atomic_load"]) => MemoryUse::Atomic,
        2 if has_prefix(&["vstore"]) => MemoryUse::Write,
        _ => MemoryUse::Read,
    }
}

impl<'t, 'a> Analyzer<'t, 'a> {
    fn new(tokens: &'t [Token<'a>], structure: &'t UnitStructure<'a>) -> Self {
        let mut definitions = FxHashMap::default();
        for function in structure.functions.iter().filter(|function| !function.body.is_empty()) {
            definitions.entry(function.name).and_modify(|known| *known = None).or_insert(Some(function));
        }

        let mut open_indices = Vec::new();
        let track_brackets = |(index, token): (usize, &Token)| {
            let enclosing_index = open_indices.last().copied().unwrap_or(0);
            match token.text {
                "(" | "[" | "{" => open_indices.push(index),
                ")" | "]" | "}" => drop(open_indices.pop()),
                _ => {}
            }
            enclosing_index
        };
        let enclosing_indices = tokens.iter().enumerate().map(track_brackets).collect();
        Self { tokens, structure, definitions, enclosing_indices, results: FxHashMap::default() }
    }

    fn get_text(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    fn is_name(&self, index: usize) -> bool {
        self.tokens.get(index).is_some_and(|token| {
            token.kind == TokenKind::Identifier && !STATEMENT_KEYWORDS.contains(&token.text)
        })
    }

    /// Returns the name and the type of each parameter.
    fn list_parameters(&self, function: &Function) -> Vec<(&'a str, String)> {
        let split_declaration = |tokens: Vec<&Token<'a>>| {
            let name_index = tokens
                .iter()
                .rposition(|token| token.kind == TokenKind::Identifier)
                .filter(|&index| index > 0)?;
            let type_name = Vec::from_iter(tokens[..name_index].iter().map(|token| token.text)).join(" ");
            Some((tokens[name_index].text, type_name))
        };
        split_parameters(self.tokens, self.structure, function)
            .into_iter()
            .filter_map(split_declaration)
            .collect()
    }

    fn list_occurrences(&self, function: &Function, name: &str) -> Vec<usize> {
        let is_variable =
            |&index: &usize| self.get_text(index) == name && ![".", "->"].contains(&self.get_text(index - 1));
        function.body.clone().filter(is_variable).collect()
    }

    /// Whether the name at `index` is being declared, or is given a new value.
    fn is_definition(&self, index: usize) -> bool {
        let is_dereferenced = self.get_text(index - 1) == "*" && !self.is_name(index - 2);
        self.is_name(index - 1) || self.get_text(index + 1) == "=" && !is_dereferenced
    }

    /// Whether the name at `index` is declared there as a pointer that hides no parameter.
    fn is_local_pointer(&self, function: &Function, index: usize) -> bool {
        let has_star = (1..=2).any(|distance| self.get_text(index - distance) == "*");
        has_star
            && self.is_definition(index)
            && self.list_parameters(function).iter().all(|(name, _)| *name != self.get_text(index))
    }

    /// Returns the use of the memory behind the variable `name`, which has `definition_count` definitions in the body
    /// if it always points to that memory.
    fn find_variable_use(
        &mut self,
        function: &Function<'a>,
        name: &'a str,
        definition_count: usize,
        depth: usize,
    ) -> MemoryUse {
        if let Some(&known) = self.results.get(&(function.name, name)) {
            return known;
        }
        let (definitions, uses): (Vec<_>, Vec<_>) =
            self.list_occurrences(function, name).into_iter().partition(|&index| self.is_definition(index));
        if definitions.len() != definition_count || depth > MAX_DEPTH {
            return MemoryUse::Read;
        }

        // This ends a recursion.
        self.results.insert((function.name, name), MemoryUse::Read);
        let uses = uses.into_iter().map(|index| self.find_pointer_use(function, index..index + 1, depth));
        let memory_use = uses.max().unwrap_or(MemoryUse::Unused);
        self.results.insert((function.name, name), memory_use);
        memory_use
    }

    /// Widens `expression`, which is a pointer, until its use is known.
    fn find_pointer_use(
        &mut self,
        function: &Function<'a>,
        expression: Range<usize>,
        depth: usize,
    ) -> MemoryUse {
        let Range { mut start, mut end } = expression;
        let mut is_pointer = true;
        loop {
            let (previous, next) = (self.get_text(start - 1), self.get_text(end));
            let is_in_call = previous == "," || previous == "(" && self.is_name(start - 2);
            match (previous, next) {
                (_, "[") => (end, is_pointer) = (self.structure.find_closing_bracket(end) + 1, false),
                (_, "->" | ".") => (end, is_pointer) = (end + 2, false),
                (_, "++" | "--") if is_pointer => end += 1,
                ("(", ")") if !is_in_call => (start, end) = (start - 1, end + 1),
                ("&", _) if !is_pointer && ["(", ")", ",", "="].contains(&self.get_text(start - 2)) => {
                    (start, is_pointer) = (start - 1, true)
                }
                _ if !is_pointer => {
                    let is_store = STORE_OPERATORS.contains(&next) || ["++", "--"].contains(&previous);
                    return if is_store { MemoryUse::Write } else { MemoryUse::Read };
                }
                ("*", _) => (start, is_pointer) = (start - 1, false),
                (")", _) if self.get_text(start - 2) == "*" => start = self.enclosing_indices[start - 1],
                ("(" | "," | "=", "+" | "-") => end = self.find_expression_end(end),
                ("=", "," | ";") if self.is_local_pointer(function, start - 2) => {
                    return self.find_variable_use(function, self.get_text(start - 2), 1, depth + 1);
                }
                (_, "," | ")") if is_in_call => return self.find_argument_use(start, depth),
                _ => return MemoryUse::Read,
            }
            if start < function.body.start || end > function.body.end {
                return MemoryUse::Read;
            }
        }
    }

    fn find_expression_end(&self, mut index: usize) -> usize {
        loop {
            match self.get_text(index) {
                "" | "," | ";" | ")" | "]" | "}" | "?" => return index,
                "(" | "[" | "{" => index = self.structure.find_closing_bracket(index) + 1,
                _ => index += 1,
            }
        }
    }

    /// Returns the use of the pointer in the argument that begins at `start`.
    fn find_argument_use(&mut self, start: usize, depth: usize) -> MemoryUse {
        let open_index = self.enclosing_indices[start];
        let argument_index = split_arguments(&self.tokens[open_index + 1..=start]).len() - 1;
        let name = self.get_text(open_index.wrapping_sub(1));
        match self.definitions.get(name) {
            None => find_builtin_use(name, argument_index),
            Some(None) => MemoryUse::Read,
            Some(&Some(callee)) => match self.list_parameters(callee).get(argument_index) {
                Some((parameter, _)) => self.find_variable_use(callee, parameter, 0, depth + 1),
                None => MemoryUse::Read,
            },
        }
    }
}

/// Returns the parameters of each function that `source` defines, or nothing if it cannot be preprocessed. Conditions
/// on the driver's macros are assumed, so that no program is built.
pub fn find_signatures(mut source: Source, settings: &Settings) -> BTreeMap<String, Vec<ParameterInfo>> {
    let arena = Bump::new();
    let options = Options::parse(&source.options, AmbiguousOptionParser::Pass);
    let Ok(unit) =
        run_preprocessor(&arena, &mut source, &options, settings, &mut DriverConditions::default())
    else {
        return BTreeMap::new();
    };

    let structure = UnitStructure::from_tokens(&unit.tokens);
    let mut analyzer = Analyzer::new(&unit.tokens, &structure);
    let functions = Vec::from_iter(analyzer.definitions.values().flatten().copied());
    let mut signatures = BTreeMap::new();
    for function in functions {
        let parameters = analyzer.list_parameters(function);
        let describe_parameter = |(name, type_name)| {
            let memory_use = analyzer.find_variable_use(function, name, 0, 0);
            ParameterInfo { name: str::to_owned(name), type_name, memory_use }
        };
        signatures.insert(function.name.to_owned(), parameters.into_iter().map(describe_parameter).collect());
    }
    signatures
}

#[cfg(test)]
mod tests {
    use super::MemoryUse::*;
    use super::*;

    #[test]
    fn only_a_store_that_is_certain_to_reach_the_parameter_is_a_write() {
        let cases = [
            ("b[0] = 1;", Unused),
            ("s.a = 1; skip(a);", Unused),
            ("b[a[0]] = a[1] * 2;", Read),
            ("if (a[0] == 1 && *a) b[0] = *a;", Read),
            ("a += 4; a++; b[0] = vload4(0, a).x;", Read),
            ("vstore4(a[0], 0, b); atomic_add(b, *a); b[0] = atomic_load(a);", Read),
            ("{ int a[2]; a[0] = 1; }", Read),
            ("a = b; a[0] = 1;", Read),
            ("global int *p = a; b[0] = *p; p = b; *p = 1;", Read),
            ("int x = a[0]; x++;", Read),
            ("int x = (b[0]) & a[0]; x = 1;", Read),
            ("recurse(a);", Read),
            ("atomic_inc(&a[1]);", Atomic),
            ("atom_add(a + 1, 2);", Atomic),
            ("a[b[0]] = 1;", Write),
            ("if (b) *a += 1;", Write),
            ("++a[0];", Write),
            ("*a++ = 1;", Write),
            ("a[0].x[1] = 1;", Write),
            ("a->x = 1;", Write),
            ("*(global float *)(a + 4 * b[0]) = 1;", Write),
            ("((global int4 *)a)[0].x = 1;", Write),
            ("global int *row = a + 4; row[0] = 1;", Write),
            ("global int *const row = (global int *)&a[4]; *row = 1;", Write),
            ("vstore4((int4)(1, 2, 3, 4), 0, a);", Write),
            ("store(1, a + 1);", Write),
            ("STORE(a);", Write),
        ];
        for (body, expected_use) in cases {
            let text = format!(
                "void skip(global int *p) {{}} void store(int x, global int *p) {{ *p = x; }}
                void recurse(global int *p) {{ recurse(p); }}
                #define STORE(p) (p)[0] = 1
                kernel void k(global int *a, global int *b) {{ {body} }}"
            );
            let signatures = find_signatures(Source::new("k.cl", text.as_bytes(), ""), &Settings::default());
            let expected = ParameterInfo {
                name: "a".into(),
                type_name: "global int *".into(),
                memory_use: expected_use,
            };
            assert_eq!(signatures["k"][0], expected, "{body}");
        }
    }
}
