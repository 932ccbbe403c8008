//! The conditions of `#if`.

use super::arithmetic::{MAX_NESTING, Parser};
use super::expand::Input;
use super::state::Preprocessor;
use crate::PassError;
use crate::lexer::{Span, Token, TokenKind};

fn format_defined_condition(identifier: &Token) -> String {
    format!("defined({})", identifier.text)
}

impl<'a> Preprocessor<'a, '_> {
    /// Returns `None` if the driver has not been probed for `identifier` yet.
    fn query_defined(&mut self, identifier: &Token) -> Option<bool> {
        match self.macros.get(identifier.text) {
            Some(definition) => Some(definition.is_some()),
            None if identifier.kind != TokenKind::Identifier => Some(false),
            None => self.driver_conditions.query_condition(format_defined_condition(identifier)),
        }
    }

    pub(super) fn is_defined(&mut self, identifier: &Token) -> bool {
        self.query_defined(identifier).unwrap_or(false)
    }

    /// Queues the identifiers of a currently skipped `condition`, so that one probe can resolve them all.
    pub(super) fn queue_speculative_conditions(&mut self, condition: &[Token]) {
        for identifier in
            condition.iter().filter(|token| token.kind == TokenKind::Identifier && token.text != "defined")
        {
            if !self.macros.contains_key(identifier.text) {
                self.driver_conditions.add_speculative_condition(format_defined_condition(identifier));
            }
        }
    }

    pub(super) fn evaluate_condition(&mut self, span: Span, tokens: &[Token<'a>]) -> Result<bool, PassError> {
        let make_boolean_token =
            |is_true: bool| Token::new(TokenKind::Number, if is_true { "1" } else { "0" }, span);
        let (mut input, mut resolved_tokens, mut uses_driver_macro) =
            (Input::from_tokens(tokens), Vec::new(), false);
        while let Some(token) = self.read_expanded_token(&mut input)? {
            resolved_tokens.push(match token.text {
                "defined" => {
                    let identifier = match self.read_parenthesized_tokens(&token, &mut input)? {
                        Some(tokens) => tokens.get(1).copied().filter(|_| tokens.len() == 3),
                        None => self.read_unexpanded_token(&mut input)?,
                    };
                    let identifier = identifier.filter(|identifier| identifier.kind == TokenKind::Identifier);
                    make_boolean_token(self.is_defined(
                        &identifier.ok_or_else(|| self.make_error(span, "`defined` has no macro name"))?,
                    ))
                }
                "__has_include" => {
                    let tokens = self.read_parenthesized_tokens(&token, &mut input)?.unwrap_or_default();
                    let name = self.parse_header_name(
                        span,
                        tokens.get(1..tokens.len().saturating_sub(1)).unwrap_or_default(),
                    )?;
                    make_boolean_token(self.has_header(&name))
                }
                "__has_include_next" => {
                    return Err(self.make_error(span, "__has_include_next is not supported"));
                }
                // They are keywords in OpenCL C.
                "true" | "false" => make_boolean_token(token.text == "true"),
                _ if token.kind != TokenKind::Identifier => token,
                _ if self.macros.contains_key(token.text) => make_boolean_token(false),
                _ => {
                    let is_defined = self.query_defined(&token);
                    let mut arguments =
                        self.read_parenthesized_tokens(&token, &mut input)?.unwrap_or_default();
                    uses_driver_macro |= is_defined != Some(false);
                    // A call of an undefined macro is an error.
                    self.source.needs_validation |= is_defined == Some(false) && !arguments.is_empty();
                    // The arguments of `__has_extension(…)` and the like must not be expanded.
                    if !token.text.starts_with("__") || token.text.ends_with("_attribute") {
                        arguments = self.expand_tokens(&arguments)?;
                    }
                    resolved_tokens.push(token);
                    resolved_tokens.extend(arguments);
                    continue;
                }
            });
        }
        let mut parser = Parser { tokens: &resolved_tokens, nesting: 0 };
        let value = parser.parse_expression(0).filter(|_| parser.tokens.is_empty());
        if value.is_none() && parser.nesting == MAX_NESTING {
            return Err(
                self.make_error(span, format_args!("the condition is nested more than {MAX_NESTING} deep"))
            );
        }
        if let Some(value) = value.and_then(|number| number.value).filter(|_| !uses_driver_macro) {
            return Ok(value != 0);
        }

        // An invalid condition fails the probe, so it is queued only if no assumption has led here.
        let may_be_invalid =
            value.is_none() || resolved_tokens.iter().any(|token| ["/", "%"].contains(&token.text));
        if may_be_invalid && !self.driver_conditions.required.is_empty() {
            return Ok(false);
        }
        Ok(self
            .driver_conditions
            .query_condition(super::state::join_with_spaces(&resolved_tokens))
            .unwrap_or(false))
    }
}
