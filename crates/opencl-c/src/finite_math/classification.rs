//! Finds the expressions that test for NaN or infinity.

use std::ops::Range;

use crate::functions::{UnitStructure, is_call};
use crate::lexer::{Token, TokenKind};

/// The built-in functions that have a counterpart in `classification.h`.
const PREDICATES: [&str; 8] =
    ["isnan", "isinf", "isfinite", "isnormal", "isordered", "isunordered", "isequal", "isnotequal"];

/// The tokens that end an operand of `==` or `!=`.
const OPERAND_DELIMITERS: [&str; 25] = [
    "==", "!=", "&", "^", "|", "&&", "||", "?", ":", ",", ";", "{", "}", "return", "=", "+=", "-=", "*=",
    "/=", "%=", "&=", "|=", "^=", "<<=", ">>=",
];

/// A longer operand is not compared with the other, which keeps the search linear.
const MAX_OPERAND_TOKENS: usize = 256;

pub(super) enum ClassificationKind {
    /// A call of this element of [`PREDICATES`].
    Call(&'static str),
    /// `operand == operand`, or the same with `!=`.
    SelfComparison { operand: Range<usize>, is_equality: bool },
    /// A comparison with infinity, which has no exact counterpart.
    InfinityComparison,
}

pub(super) struct Classification {
    /// For a call, only the function's name.
    pub tokens: Range<usize>,
    pub kind: ClassificationKind,
}

/// Returns the length of the operand that `tokens` start with. They run backwards if `opening` is the closing brackets.
fn measure_operand<'t>(
    tokens: impl Iterator<Item = &'t str>,
    opening: [&str; 2],
    closing: [&str; 2],
) -> usize {
    let mut depth = 0;
    let is_inside = |text: &&str| {
        depth += i32::from(opening.contains(text)) - i32::from(closing.contains(text));
        depth > 0 || depth == 0 && !OPERAND_DELIMITERS.contains(text)
    };
    tokens.take(MAX_OPERAND_TOKENS).take_while(is_inside).count()
}

fn strip_parentheses(tokens: &[Token], structure: &UnitStructure, mut range: Range<usize>) -> Range<usize> {
    while range.len() > 2
        && tokens[range.start].text == "("
        && structure.find_closing_bracket(range.start) == range.end - 1
    {
        range = range.start + 1..range.end - 1;
    }
    range
}

fn parse_self_comparison(
    tokens: &[Token],
    structure: &UnitStructure,
    index: usize,
) -> Option<Classification> {
    let get_texts = |range: Range<usize>| tokens[range].iter().map(|token| token.text);
    let start = index - measure_operand(get_texts(0..index).rev(), [")", "]"], ["(", "["]);
    let end = index + 1 + measure_operand(get_texts(index + 1..tokens.len()), ["(", "["], [")", "]"]);
    let left = strip_parentheses(tokens, structure, start..index);
    let right = strip_parentheses(tokens, structure, index + 1..end);

    // In `a == x != x` the left operand is `a == x`.
    let is_complete = !tokens[..start].last().is_some_and(|before| ["==", "!="].contains(&before.text));
    let has_variable = !["sizeof", "vec_step"].contains(&tokens[left.start].text)
        && tokens[left.clone()].iter().any(|token| token.kind == TokenKind::Identifier);
    (is_complete && has_variable && get_texts(left.clone()).eq(get_texts(right))).then(|| Classification {
        tokens: start..end,
        kind: ClassificationKind::SelfComparison { operand: left, is_equality: tokens[index].text == "==" },
    })
}

fn is_infinity_comparison(tokens: &[Token], index: usize) -> bool {
    let is_comparison = |token: &Token| ["==", "!=", "<", ">", "<=", ">="].contains(&token.text);
    let is_neighbor = |token: &&Token| !["(", ")", "-", "+"].contains(&token.text);
    ["INFINITY", "HUGE_VAL", "HUGE_VALF"].contains(&tokens[index].text)
        && (tokens[..index].iter().rev().find(is_neighbor).is_some_and(is_comparison)
            || tokens[index + 1..].iter().find(is_neighbor).is_some_and(is_comparison))
}

pub(super) fn find_classifications(tokens: &[Token], structure: &UnitStructure) -> Vec<Classification> {
    let parse_classification = |index: usize| {
        let text = tokens[index].text;
        let make_classification = |kind| Classification { tokens: index..index + 1, kind };
        match PREDICATES.into_iter().find(|name| *name == text.trim_start_matches("__builtin_")) {
            Some(name) => (is_call(tokens, index) && !structure.has_function(text))
                .then(|| make_classification(ClassificationKind::Call(name))),
            None if text == "==" || text == "!=" => parse_self_comparison(tokens, structure, index),
            None => is_infinity_comparison(tokens, index)
                .then(|| make_classification(ClassificationKind::InfinityComparison)),
        }
    };
    let mut classifications = Vec::from_iter((0..tokens.len()).filter_map(parse_classification));
    classifications.sort_by_key(|test| (test.tokens.start, std::cmp::Reverse(test.tokens.end)));
    classifications
}
