//! Macro definitions.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::lexer::{Token, TokenKind, split_arguments};

pub(crate) const INSTRUMENTATION_MACROS: [&str; 9] = [
    "KS_RAISE",
    "KS_RAISE_CODE",
    "KS_RAISE_MAX",
    "KS_CHECK",
    "KS_ASSERT",
    "KS_HAS_ERROR",
    "KS_HAS_ERROR_NOW",
    "KS_TRACE",
    "KS_SHOW",
];

#[derive(Default)]
pub(super) struct Macro<'a> {
    /// `None` for an object-like macro.
    pub parameters: Option<Vec<&'a str>>,
    pub variadic: bool,
    pub body: Vec<Token<'a>>,
    /// Whether it is an instrumentation macro. Those count as defined, but the preprocessor does not expand them.
    pub is_instrumentation: bool,
    /// Set while its own expansion is rescanned, to prevent recursive expansion.
    pub is_expanding: Cell<bool>,
}

pub(super) fn create_builtin_macros<'a>() -> FxHashMap<&'a str, Option<Rc<Macro<'a>>>> {
    INSTRUMENTATION_MACROS
        .into_iter()
        .map(|name| (name, Some(Rc::new(Macro { is_instrumentation: true, ..Macro::default() }))))
        .collect()
}

impl<'a> Macro<'a> {
    /// Whether the definition satisfies the constraints of C99 6.10.3, and uses no `__VA_OPT__`.
    pub fn is_well_formed(&self) -> bool {
        let parameters = self.parameters.as_deref().unwrap_or_default();
        let is_valid_parameter = |(index, name): (usize, &&str)| {
            !parameters[..index].contains(name) && (*name != "__VA_ARGS__" || index + 1 == parameters.len())
        };
        let is_valid_token = |(index, token): (usize, &Token)| {
            let next = self.body.get(index + 1);
            match token.text {
                "#" => next.is_some_and(|next| parameters.contains(&next.text)),
                "##" => index > 0 && next.is_some_and(|next| next.text != "##"),
                "__VA_ARGS__" => parameters.contains(&token.text),
                text => text != "__VA_OPT__",
            }
        };
        parameters.iter().enumerate().all(is_valid_parameter)
            && self.body.iter().enumerate().all(is_valid_token)
    }

    /// Parses the tokens after `#define`.
    pub fn parse<'t>(line: &'t [Token<'a>]) -> Result<(&'t Token<'a>, Self), &'static str> {
        let (name, rest) = line
            .split_first()
            .filter(|(name, _)| name.kind == TokenKind::Identifier)
            .ok_or("#define has no macro name")?;
        if !rest.first().is_some_and(|open| open.text == "(" && !open.has_leading_space) {
            return Ok((name, Self { body: rest.to_vec(), ..Self::default() }));
        }
        let close =
            rest.iter().position(|token| token.text == ")").ok_or("a macro's parameters have no `)`")?;
        let parse_parameter = |tokens: &[Token<'a>]| match tokens {
            [dots] if dots.text == "..." => Ok("__VA_ARGS__"),
            [word] | [word, Token { text: "...", .. }] if word.kind == TokenKind::Identifier => Ok(word.text),
            _ => Err("a macro's parameter is not an identifier"),
        };
        if rest[..close - 1].iter().any(|token| token.text == "...") {
            return Err("`...` is not a macro's last parameter");
        }
        let parameters =
            split_arguments(&rest[1..close]).into_iter().map(parse_parameter).collect::<Result<_, _>>()?;
        let (variadic, body) = (rest[close - 1].text == "...", rest[close + 1..].to_vec());
        Ok((name, Self { parameters: Some(parameters), variadic, body, ..Self::default() }))
    }
}
