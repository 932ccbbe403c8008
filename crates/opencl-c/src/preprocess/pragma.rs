//! `#pragma` and `_Pragma`.

use super::expand::Input;
use super::state::{Preprocessor, join_with_spaces};
use crate::lexer::{self, Span, Token, join_tokens};
use crate::{PassError, literal};

/// The pragmas whose operands are keywords, which the compiler does not expand.
const UNEXPANDED_PRAGMAS: [&[&str]; 6] =
    [&["OPENCL"], &["STDC"], &["GCC", "poison"], &["GCC", "diagnostic"], &["clang", "diagnostic"], &["mark"]];

fn starts_with_words(tokens: &[Token], words: &[&str]) -> bool {
    tokens.iter().map(|token| token.text).take(words.len()).eq(words.iter().copied())
}

impl<'a> Preprocessor<'a, '_> {
    /// Executes a pragma, and returns its text for the driver, if any.
    pub(super) fn execute_pragma(&mut self, tokens: &[Token<'a>]) -> Result<Option<String>, PassError> {
        let Some((first, operands)) = tokens.split_first() else { return Ok(None) };
        let macro_name = tokens.get(2..3).and_then(literal::parse_string).unwrap_or_default();
        self.source.needs_validation |= !["OPENCL", "unroll", "nounroll", "once"].contains(&first.text);
        match first.text {
            "once" => {
                let path = self.readers.last().and_then(|reader| reader.path.as_deref());
                self.included_once.extend(path.map(|path| self.identify_file(path)));
                return Ok(None);
            }
            // These two also go to the driver, which saves and restores its own definition.
            "push_macro" => {
                let entry = self.macros.get(macro_name.as_str()).cloned();
                self.pushed_macros.entry(macro_name).or_default().push(entry);
            }
            "pop_macro" => match self.pushed_macros.get_mut(&macro_name).and_then(Vec::pop) {
                Some(Some(definition)) => {
                    _ = self.macros.insert(self.arena.alloc_str(&macro_name), definition)
                }
                Some(None) => _ = self.macros.remove(macro_name.as_str()),
                None => {}
            },
            // The output is one main file, in which this pragma only causes a warning.
            _ if operands.first().is_some_and(|operand| operand.text == "system_header") => return Ok(None),
            _ if UNEXPANDED_PRAGMAS.iter().any(|words| starts_with_words(tokens, words)) => {}
            // Such as `unroll N`, where the compiler would have expanded `N`.
            _ => {
                let (names, operands) =
                    tokens.split_at(if first.text == "clang" { tokens.len().min(2) } else { 1 });
                let operands = join_with_spaces(&self.expand_tokens(operands)?);
                return Ok(Some(format!("{} {operands}", join_tokens(names))));
            }
        }
        Ok(Some(join_tokens(tokens)))
    }

    /// Executes the `_Pragma` operator whose name is `name`, and returns the tokens that replace it.
    pub(super) fn execute_pragma_operator(
        &mut self,
        name: Token<'a>,
        input: &mut Input<'a>,
    ) -> Result<Vec<Token<'a>>, PassError> {
        let mut tokens = vec![name];
        for _ in 0..3 {
            tokens.extend(self.read_expanded_token(input)?);
        }
        let [_, Token { text: "(", .. }, operand, Token { text: ")", .. }] = &mut tokens[..] else {
            return Err(self.make_error(name.span, "_Pragma takes one string literal"));
        };
        let Some(text) = literal::destringize(operand.text) else {
            return Err(self.make_error(name.span, "_Pragma takes one string literal"));
        };

        let mut pragma_tokens =
            lexer::tokenize(self.arena, self.arena.alloc_str(&text), Span::default(), false);
        pragma_tokens.iter_mut().for_each(|token| token.span = name.span);
        let Some(text) = self.execute_pragma(&pragma_tokens)? else { return Ok(Vec::new()) };
        operand.text = self.arena.alloc_str(&format!("\"{}\"", literal::escape_quotes(&text)));
        Ok(tokens)
    }
}
