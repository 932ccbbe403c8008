//! Finds the functions of a translation unit, and those that can reach an instrumentation macro.
//!
//! OpenCL C has no function pointers, so every call is an identifier followed by `(`. Overloads are not distinguished:
//! if one needs the hidden parameters, all get them.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::lexer::{Token, TokenKind};

/// Keywords that precede `(` at file scope and are not function names.
const NON_FUNCTION_KEYWORDS: [&str; 9] = [
    "__attribute__",
    "__attribute",
    "kernel_exec",
    "__kernel_exec",
    "_Pragma",
    "__typeof__",
    "typeof",
    "__asm__",
    "_Static_assert",
];

pub(crate) struct Function<'a> {
    pub name: &'a str,
    /// The index of the function's name token.
    pub token_index: usize,
    /// Empty for a prototype.
    pub body: Range<usize>,
}

pub(crate) struct UnitStructure<'a> {
    /// Maps the index of each opening bracket to that of its closing bracket. An unmatched one closes at `token_count`.
    closing_indices: FxHashMap<usize, usize>,
    token_count: usize,
    pub functions: Vec<Function<'a>>,
}

pub(crate) fn is_call(tokens: &[Token], token_index: usize) -> bool {
    tokens[token_index].kind == TokenKind::Identifier
        && tokens.get(token_index + 1).is_some_and(|next| next.text == "(")
}

impl<'a> UnitStructure<'a> {
    pub fn from_tokens(tokens: &[Token<'a>]) -> Self {
        let mut structure =
            Self { closing_indices: FxHashMap::default(), token_count: tokens.len(), functions: Vec::new() };
        let mut open_brackets = Vec::new();
        for (token_index, token) in tokens.iter().enumerate() {
            match token.text {
                "(" | "{" | "[" => open_brackets.push(token_index),
                ")" | "}" | "]" => {
                    structure.closing_indices.extend(open_brackets.pop().map(|open| (open, token_index)))
                }
                _ => {}
            }
        }
        let (mut token_index, mut in_initializer) = (0, false);
        while let Some(token) = tokens.get(token_index) {
            token_index = match token.text {
                _ if is_call(tokens, token_index)
                    && !in_initializer
                    && !NON_FUNCTION_KEYWORDS.contains(&token.text) =>
                {
                    structure.add_function(tokens, token_index)
                }
                "(" | "{" | "[" => structure.find_closing_bracket(token_index) + 1,
                "=" | ";" => {
                    in_initializer = token.text == "=";
                    token_index + 1
                }
                _ => token_index + 1,
            };
        }
        structure
    }

    pub fn find_closing_bracket(&self, open_index: usize) -> usize {
        self.closing_indices.get(&open_index).copied().unwrap_or(self.token_count)
    }

    /// Adds the function whose name is at `token_index`, and returns the index just past its end.
    fn add_function(&mut self, tokens: &[Token<'a>], token_index: usize) -> usize {
        let mut next_index = self.find_closing_bracket(token_index + 1) + 1;
        while let Some(token) = tokens.get(next_index) {
            match token.kind {
                TokenKind::Directive => next_index += 1,
                _ if is_call(tokens, next_index) && NON_FUNCTION_KEYWORDS.contains(&token.text) => {
                    next_index = self.find_closing_bracket(next_index + 1) + 1
                }
                _ => break,
            }
        }
        let is_defined = tokens.get(next_index).is_some_and(|token| token.text == "{");
        let body = if is_defined { next_index..self.find_closing_bracket(next_index) } else { 0..0 };
        let end = if is_defined { body.end + 1 } else { next_index };
        self.functions.push(Function { name: tokens[token_index].text, token_index, body });
        end
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function.name == name)
    }

    /// Returns the function whose body contains `token_index`.
    pub fn find_enclosing_function(&self, token_index: usize) -> Option<&Function<'a>> {
        self.functions[..self.functions.partition_point(|function| function.token_index < token_index)]
            .last()
            .filter(|function| function.body.contains(&token_index))
    }
}

/// Whether the source calls `assert` and has neither a macro nor a function of that name.
pub(crate) fn uses_builtin_assert(tokens: &[Token]) -> bool {
    tokens.iter().any(|token| token.invocation_number != 0 && token.text == "assert")
        && !UnitStructure::from_tokens(tokens).has_function("assert")
}

/// Returns `site_functions` and all their transitive callers.
pub(crate) fn find_transitive_callers<'a>(
    units: &[(&[Token<'a>], &UnitStructure<'a>)],
    mut site_functions: Vec<&'a str>,
) -> BTreeSet<String> {
    let mut callers: FxHashMap<&str, Vec<&str>> = FxHashMap::default();
    for (tokens, structure) in units {
        for function in &structure.functions {
            for token_index in function.body.clone().filter(|&token_index| is_call(tokens, token_index)) {
                callers.entry(tokens[token_index].text).or_default().push(function.name);
            }
        }
    }
    let mut visited = BTreeSet::new();
    while let Some(name) = site_functions.pop() {
        site_functions.extend(callers.remove(name).unwrap_or_default());
        if !visited.contains(name) {
            visited.insert(name.to_owned());
        }
    }
    visited
}
