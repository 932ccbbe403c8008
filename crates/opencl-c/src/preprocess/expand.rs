//! Finds invocations of user macros and instrumentation macros, and reads their arguments.

use std::rc::Rc;

use kernscope_core::{Site, SiteKind};

use super::macros::Macro;
use super::state::{MAX_EXPANDED_TOKENS, Preprocessor, TOKEN_BYTES};
use crate::lexer::{Span, Spelling, Token, TokenKind, join_tokens, split_arguments};
use crate::{PassError, literal};

/// The maximum nesting depth of macros in each other's arguments.
const MAX_DEPTH: usize = 256;

enum Item<'a> {
    Token(Token<'a>),
    /// Whitespace that an empty expansion leaves before the next token.
    Space,
    EndOf(Rc<Macro<'a>>),
}

/// A token source: a stack of pending expansion tokens, then optionally the files.
pub(super) struct Input<'a> {
    pending: Vec<Item<'a>>,
    reads_files: bool,
}

impl<'a> Input<'a> {
    pub fn from_files() -> Self {
        Self { pending: Vec::new(), reads_files: true }
    }

    pub fn from_tokens(tokens: &[Token<'a>]) -> Self {
        let mut input = Self { pending: Vec::new(), reads_files: false };
        input.unread_tokens(tokens);
        input
    }

    fn unread_tokens(&mut self, tokens: &[Token<'a>]) {
        self.pending.extend(tokens.iter().rev().copied().map(Item::Token));
    }
}

impl<'a> Preprocessor<'a, '_> {
    pub(super) fn read_unexpanded_token(
        &mut self,
        input: &mut Input<'a>,
    ) -> Result<Option<Token<'a>>, PassError> {
        let mut has_leading_space = false;
        let token = loop {
            match input.pending.pop() {
                Some(Item::Token(token)) => break Some(token),
                Some(Item::Space) => has_leading_space = true,
                Some(Item::EndOf(definition)) => definition.is_expanding.set(false),
                None if input.reads_files => break self.read_file_token()?,
                None => break None,
            }
        };
        Ok(token
            .map(|token| Token { has_leading_space: has_leading_space || token.has_leading_space, ..token }))
    }

    /// Whether the next token is `(`. A directive or the end of a file before it prevents a macro invocation.
    fn is_at_parenthesis(&self, input: &Input) -> bool {
        let pending_text = input.pending.iter().rev().find_map(|item| match item {
            Item::Token(token) => Some(token.text),
            _ => None,
        });
        let get_file_text = || {
            let reader = self.readers.last().filter(|_| input.reads_files)?;
            Some(reader.tokens.get(reader.next_index)?.text)
        };
        pending_text.or_else(get_file_text) == Some("(")
    }

    /// Reads the tokens from `(` to its `)`. Returns `None` if the next token is not `(`.
    pub(super) fn read_parenthesized_tokens(
        &mut self,
        name: &Token,
        input: &mut Input<'a>,
    ) -> Result<Option<Vec<Token<'a>>>, PassError> {
        if !self.is_at_parenthesis(input) {
            return Ok(None);
        }

        let was_reading_arguments = std::mem::replace(&mut self.is_reading_arguments, true);
        let reader_count = self.readers.len();
        let mut tokens = Vec::from_iter(self.read_unexpanded_token(input)?);
        let mut depth = 1;
        while depth > 0 {
            let make_unclosed_error = |this: &Self| {
                this.make_error(name.span, format_args!("the arguments of {} have no `)`", name.text))
            };
            let mut token = self.read_unexpanded_token(input)?.ok_or_else(|| make_unclosed_error(self))?;
            if token.kind == TokenKind::Directive {
                self.deferred_directives.push(token);
                continue;
            }
            token.is_unexpandable |= token.kind == TokenKind::Identifier
                && self.get_definition(&token).is_some_and(|found| found.is_expanding.get());
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            tokens.push(token);
        }
        self.is_reading_arguments = was_reading_arguments;
        self.source.needs_validation |= self.readers.len() != reader_count;
        self.count_expanded_tokens(name.span, &tokens)?;
        Ok(Some(tokens))
    }

    pub(super) fn count_expanded_tokens(&mut self, span: Span, tokens: &[Token]) -> Result<(), PassError> {
        self.count_work(
            span,
            tokens.iter().map(|token| 1 + token.text.len() / TOKEN_BYTES).sum::<usize>().max(1),
        )
    }

    pub(super) fn count_work(&mut self, span: Span, token_count: usize) -> Result<(), PassError> {
        self.expanded_token_count += token_count;
        if self.expanded_token_count > MAX_EXPANDED_TOKENS {
            return Err(self.make_error(
                span,
                format_args!("macros expand to more than the limit of {MAX_EXPANDED_TOKENS} tokens"),
            ));
        }
        Ok(())
    }

    fn get_definition(&self, word: &Token) -> Option<&Rc<Macro<'a>>> {
        self.macros.get(word.text)?.as_ref()
    }

    pub(super) fn read_expanded_token(
        &mut self,
        input: &mut Input<'a>,
    ) -> Result<Option<Token<'a>>, PassError> {
        while let Some(mut name) = self.read_unexpanded_token(input)? {
            if name.kind != TokenKind::Identifier || name.is_unexpandable {
                return Ok(Some(name));
            }
            let definition = match self.get_definition(&name) {
                Some(definition) if definition.is_expanding.get() => {
                    // In the output, the name would refer to any driver macro that the user's definition replaced.
                    self.source.needs_validation = true;
                    return Ok(Some(Token { is_unexpandable: true, ..name }));
                }
                Some(definition) if !definition.is_instrumentation => definition.clone(),
                Some(_) => return self.record_invocation(name, input).map(Some),
                None if name.text == "assert" || name.text == "printf" && self.records_printf => {
                    return self.record_invocation(name, input).map(Some);
                }
                None => return Ok(Some(self.expand_predefined_macro(name))),
            };
            let mut arguments = Vec::new();
            if definition.parameters.is_some() {
                let Some(tokens) = self.read_parenthesized_tokens(&name, input)? else {
                    return Ok(Some(name));
                };
                name.span = extend_span(name.span, &tokens);
                arguments = tokens;
            }
            let (expansion, has_trailing_space) =
                self.substitute_arguments(&name, &definition, &arguments)?;
            definition.is_expanding.set(true);
            input.pending.push(Item::EndOf(definition));
            input.pending.extend(has_trailing_space.then_some(Item::Space));
            input.unread_tokens(&expansion);
        }
        Ok(None)
    }

    pub(super) fn expand_tokens(&mut self, tokens: &[Token<'a>]) -> Result<Vec<Token<'a>>, PassError> {
        if let Some(first) = tokens.first().filter(|_| self.expansion_depth >= MAX_DEPTH) {
            return Err(
                self.make_error(first.span, format_args!("macros are nested more than {MAX_DEPTH} deep"))
            );
        }
        self.expansion_depth += 1;
        let mut input = Input::from_tokens(tokens);
        let expanded = std::iter::from_fn(|| self.read_expanded_token(&mut input).transpose()).collect();
        self.expansion_depth -= 1;
        expanded
    }

    fn expand_predefined_macro(&mut self, word: Token<'a>) -> Token<'a> {
        // Clang uses the line on which the macro invocation ends.
        let end = Span { start: word.span.end.saturating_sub(1), ..word.span };
        let (kind, text) = match word.text {
            text if !text.starts_with("__") || self.macros.contains_key(text) => {
                return Token { is_past_expansion: true, ..word };
            }
            "__LINE__" => (TokenKind::Number, self.files.locate_span(end).1.to_string()),
            "__FILE__" => return self.expand_file_macro(word),
            "__INCLUDE_LEVEL__" => (TokenKind::Number, self.readers.len().saturating_sub(1).to_string()),
            "__COUNTER__" => {
                self.counter += 1;
                (TokenKind::Number, (self.counter - 1).to_string())
            }
            _ => return Token { is_past_expansion: true, ..word },
        };
        Token { kind, text: self.arena.alloc_str(&text), ..word }
    }

    fn expand_file_macro(&self, word: Token<'a>) -> Token<'a> {
        let reader = self.readers.iter().rev().find(|reader| reader.file == word.span.file);
        let display_name = self.files.locate_span(word.span).0;
        let (name, spelling) = match reader.and_then(|reader| reader.path.as_deref()) {
            _ if self.files.is_renamed(word.span) => (display_name, Spelling::Verbatim),
            Some(path) => (path, Spelling::Verbatim),
            None => (display_name, Spelling::MainFileName),
        };
        Token {
            kind: TokenKind::String,
            spelling,
            text: self.arena.alloc_str(&literal::quote_string(name)),
            ..word
        }
    }

    /// Records the source text of an instrumentation macro's arguments, and leaves them to be expanded like other
    /// tokens.
    fn record_invocation(&mut self, name: Token<'a>, input: &mut Input<'a>) -> Result<Token<'a>, PassError> {
        let Some(mut tokens) = self.read_parenthesized_tokens(&name, input)? else { return Ok(name) };
        let arguments = split_arguments(&tokens[1..tokens.len() - 1]);
        let argument_texts: Vec<_> = arguments.iter().map(|argument| join_tokens(argument)).collect();
        let is_named = SiteKind::from_macro_name(name.text)
            .is_some_and(|kind| kind == SiteKind::Raise || kind.has_stage());
        if is_named
            && argument_texts.first().is_some_and(|first| Site::is_valid_stage_name(&first.replace(' ', "")))
        {
            // An error name or a stage is never expanded, even if a macro has the same name.
            let name_token_count = arguments[0].len();
            tokens[1..=name_token_count].iter_mut().for_each(|token| token.is_unexpandable = true);
        }
        self.source.uses_instrumentation_macros |= name.text != "assert";
        self.invocation_arguments.push(argument_texts);
        input.unread_tokens(&tokens);
        Ok(Token {
            invocation_number: self.invocation_arguments.len() as u32,
            is_unexpandable: true,
            span: extend_span(name.span, &tokens),
            ..name
        })
    }
}

/// Returns `span` extended to the last of `tokens`, if that is later in the same file.
fn extend_span(span: Span, tokens: &[Token]) -> Span {
    let last = tokens.last().map(|last| last.span).filter(|last| last.file == span.file);
    Span { end: last.map_or(span.end, |last| last.end.max(span.end)), ..span }
}
