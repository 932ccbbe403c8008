//! Substitutes a macro's arguments into its body.

use super::macros::Macro;
use super::state::Preprocessor;
use crate::lexer::{self, Spelling, Token, TokenKind};
use crate::standard_macros::may_be_driver_macro;
use crate::{PassError, literal};

/// Splits the arguments in `( … )`. Only parentheses nest here, unlike in an instrumentation macro's arguments.
fn split_macro_arguments<'t, 'a>(
    argument_tokens: &'t [Token<'a>],
    definition: &Macro,
) -> Vec<&'t [Token<'a>]> {
    let (Some(parameters), [_, inside @ .., _]) = (&definition.parameters, argument_tokens) else {
        return Vec::new();
    };
    if parameters.len() == usize::from(definition.variadic) && inside.is_empty() {
        return Vec::new();
    }
    let mut depth = 0;
    let is_separator = |token: &Token| {
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
        depth == 0 && token.text == ","
    };
    inside.splitn(if definition.variadic { parameters.len() } else { usize::MAX }, is_separator).collect()
}

fn stringify_argument(argument: &[Token]) -> String {
    let mut text = String::from('"');
    for (index, token) in argument.iter().enumerate() {
        text.extend((index > 0 && token.has_leading_space).then_some(' '));
        match token.kind {
            TokenKind::String | TokenKind::Character | TokenKind::WideLiteral => {
                text += &literal::escape_quotes(token.text)
            }
            _ => text += token.get_source_text(),
        }
    }

    // Clang drops a final backslash, which would escape the closing quote.
    if (text.len() - text.trim_end_matches('\\').len()) % 2 == 1 {
        text.pop();
    }
    text + "\""
}

/// Returns `body` with each `__VA_OPT__( … )` replaced by its contents if `has_variadic_arguments`, and otherwise by
/// a placemarker: a token with no text.
fn expand_va_opt<'a>(body: &[Token<'a>], has_variadic_arguments: bool) -> Vec<Token<'a>> {
    let mut resolved_body = Vec::new();
    let mut tokens = body.iter();
    while let Some(token) = tokens.next() {
        if token.text != "__VA_OPT__" {
            resolved_body.push(*token);
            continue;
        }

        let mut depth = 1;
        let is_inside = |token: &&Token| {
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            depth > 0
        };
        let mut contents = Vec::from_iter(tokens.by_ref().skip(1).take_while(is_inside).copied());
        if !has_variadic_arguments || contents.is_empty() {
            contents = vec![Token { text: "", ..*token }];
        }
        contents[0].has_leading_space = token.has_leading_space;
        resolved_body.extend(contents);
    }
    resolved_body
}

impl<'a> Preprocessor<'a, '_> {
    /// Returns the expansion, and whether whitespace remains after its last token.
    pub(super) fn substitute_arguments(
        &mut self,
        name: &Token<'a>,
        definition: &Macro<'a>,
        argument_tokens: &[Token<'a>],
    ) -> Result<(Vec<Token<'a>>, bool), PassError> {
        let (parameters, mut arguments) = (
            definition.parameters.as_deref().unwrap_or_default(),
            split_macro_arguments(argument_tokens, definition),
        );
        let omits_variadic_arguments = definition.variadic && arguments.len() + 1 == parameters.len();
        arguments.extend(omits_variadic_arguments.then_some(&[][..]));
        if arguments.len() != parameters.len() {
            let (expected_count, actual_count) = (parameters.len(), arguments.len());
            return Err(self.make_error(
                name.span,
                format_args!("{} takes {expected_count} argument(s), but got {actual_count}", name.text),
            ));
        }
        let parameter = |token: &Token| parameters.iter().position(|parameter| *parameter == token.text);
        let variadic_index = definition.variadic.then(|| parameters.len() - 1);
        let mut expanded: Vec<Option<Vec<Token>>> = vec![None; arguments.len()];
        let mut resolved_body = None;
        if let Some(index) = variadic_index
            && definition.body.iter().any(|token| token.text == "__VA_OPT__")
        {
            if definition
                .body
                .array_windows()
                .any(|[left, right]| (left.text, right.text) == ("#", "__VA_OPT__"))
            {
                return Err(self.make_error(name.span, "`#__VA_OPT__` is not supported"));
            }
            let variadic_tokens = expanded[index].insert(self.expand_tokens(arguments[index])?);
            resolved_body = Some(expand_va_opt(&definition.body, !variadic_tokens.is_empty()));
        }

        let mut body = resolved_body.as_deref().unwrap_or(&definition.body).iter().peekable();
        let mut output: Vec<Token> = Vec::new();
        // Whether `##` precedes this part, and whether its left operand produced any token.
        let (mut is_pasting, mut has_left_operand) = (false, false);
        // Whether an empty part has left whitespace for the next token.
        let mut has_pending_space = false;
        let mut is_first_part = true;
        while let Some(token) = body.next() {
            if token.text == "##" {
                is_pasting = true;
                continue;
            }
            let mut body_token = [Token { span: name.span, ..*token }];
            let stringified_index =
                body.next_if(|next| token.text == "#" && parameter(next).is_some()).and_then(parameter);
            let mut part = match (stringified_index, parameter(token)) {
                (Some(index), _) => {
                    self.reject_driver_macros(arguments[index], name)?;
                    body_token[0] = Token {
                        kind: TokenKind::String,
                        spelling: Spelling::Verbatim,
                        text: self.arena.alloc_str(&stringify_argument(arguments[index])),
                        ..body_token[0]
                    };
                    &body_token
                }
                (_, Some(index)) if is_pasting || body.peek().is_some_and(|next| next.text == "##") => {
                    arguments[index]
                }
                (_, Some(index)) => match &mut expanded[index] {
                    Some(tokens) => tokens,
                    empty => empty.insert(self.expand_tokens(arguments[index])?),
                },
                (None, None) if token.text.is_empty() => &[],
                (None, None) => &body_token[..],
            };
            let is_space_ignored = std::mem::take(&mut is_first_part) || is_pasting;
            let should_paste = std::mem::take(&mut is_pasting) && has_left_operand;
            has_left_operand = should_paste || !part.is_empty();
            let mut has_leading_space = has_pending_space || token.has_leading_space && !is_space_ignored;
            has_pending_space = has_leading_space && part.is_empty();
            match (output.last_mut().filter(|_| should_paste), part.split_first()) {
                // GNU C: in `, ## __VA_ARGS__` the comma is removed if there are no variadic arguments. In
                // OpenCL C, as in strict C99, that requires a named parameter.
                (Some(left), _)
                    if left.text == "," && variadic_index.is_some() && parameter(token) == variadic_index =>
                {
                    output.truncate(
                        output.len() - usize::from(omits_variadic_arguments && parameters.len() > 1),
                    );
                    has_leading_space = part.first().is_some_and(|first| first.has_leading_space);
                }
                (Some(left), Some((right, after))) => {
                    *left = self.paste_tokens(left, right, name)?;
                    (part, has_leading_space) =
                        (after, after.first().is_some_and(|next| next.has_leading_space));
                }
                _ => {}
            }
            self.count_expanded_tokens(name.span, part)?;
            output.extend(part.iter().enumerate().map(|(index, next)| Token {
                has_leading_space: if index == 0 { has_leading_space } else { next.has_leading_space },
                ..*next
            }));
        }
        match output.first_mut() {
            Some(first) => first.has_leading_space = name.has_leading_space,
            None => has_pending_space |= name.has_leading_space,
        }
        Ok((output, has_pending_space))
    }

    /// The definition of a driver macro is unknown, so stringifying or pasting it would change the program.
    fn reject_driver_macros(&mut self, tokens: &[Token], name: &Token) -> Result<(), PassError> {
        if let Some(token) = tokens.iter().find(|token| token.spelling == Spelling::UniversalName) {
            return Err(self.make_error(
                name.span,
                format_args!(
                    "{} stringifies or pastes `{}`, which is spelled with a universal character name",
                    name.text, token.text
                ),
            ));
        }

        let option_names = &self.options.driver_macro_names;
        let is_driver_macro = |word: &&Token| {
            word.spelling == Spelling::MainFileName
                || word.is_past_expansion
                    && !self.macros.contains_key(word.text)
                    && (may_be_driver_macro(word.text) || option_names.iter().any(|name| name == word.text))
                    && self.is_defined(word)
        };
        match tokens.iter().find(is_driver_macro) {
            Some(word) => Err(self.make_error(
                name.span,
                format_args!(
                    "{} stringifies or pastes {}, a macro whose definition only the driver knows",
                    name.text,
                    if word.spelling == Spelling::MainFileName { "__FILE__" } else { word.text }
                ),
            )),
            None => Ok(()),
        }
    }

    fn paste_tokens(&mut self, left: &Token, right: &Token, name: &Token) -> Result<Token<'a>, PassError> {
        self.count_expanded_tokens(name.span, &[*left, *right])?;
        self.reject_driver_macros(&[*left, *right], name)?;
        let text = self.arena.alloc_str(&[left.get_source_text(), right.get_source_text()].concat());
        let make_invalid_error = || {
            self.make_error(name.span, format_args!("pasting forms `{text}`, which is not a single token"))
        };
        Ok(Token {
            has_leading_space: left.has_leading_space,
            span: name.span,
            ..lexer::parse_single_token(self.arena, text).ok_or_else(make_invalid_error)?
        })
    }
}
