//! Reads files, and executes their directives.

use super::macros::Macro;
use super::state::{Branch, BranchState, Preprocessor, TOKEN_BYTES};
use crate::lexer::{self, Span, Token, TokenKind};
use crate::splicing::SplicedText;
use crate::standard_macros::is_standard_constant;
use crate::validation::is_unusual_token;
use crate::{PassError, literal};

/// Whether every driver accepts `name` as the operand of `#define` or `#undef`.
fn is_ordinary_macro_name(name: &Token) -> bool {
    name.kind == TokenKind::Identifier && name.text != "defined" && !name.text.starts_with("__VA_")
}

impl<'a> Preprocessor<'a, '_> {
    fn is_skipping(&self) -> bool {
        self.branches.last().is_some_and(|branch| branch.state != BranchState::Active)
    }

    /// Returns the next token of the files that is neither skipped nor part of a directive.
    pub(super) fn read_file_token(&mut self) -> Result<Option<Token<'a>>, PassError> {
        while let Some(reader) = self.readers.last_mut() {
            let Some(&token) = reader.tokens.get(reader.next_index) else {
                let (last, has_open_branch) = (
                    reader.tokens.last().map(|last| last.span),
                    self.branches.len() > reader.outer_branch_count,
                );
                if let Some(last) = last.filter(|_| has_open_branch) {
                    return Err(self.make_error(last, "an #if has no #endif"));
                }
                self.readers.pop();
                continue;
            };
            reader.next_index += 1;
            if token.is_line_start && token.text == "#" {
                let line: Vec<_> = reader.tokens[reader.next_index..]
                    .iter()
                    .take_while(|next| !next.is_line_start)
                    .copied()
                    .collect();
                reader.next_index += line.len();
                self.source.needs_validation |=
                    self.is_reading_arguments || !self.is_skipping() && line.iter().any(is_unusual_token);
                if let Some(mut text) = self.execute_directive(&line)? {
                    if text.trim_end().ends_with('\\') {
                        // Otherwise the backslash would splice the next line of the output.
                        text += "/**/";
                    }
                    return Ok(Some(Token::new(
                        TokenKind::Directive,
                        self.arena.alloc_str(&text),
                        token.span,
                    )));
                }
            } else if !self.is_skipping() {
                self.source.needs_validation |= is_unusual_token(&token);
                return Ok(Some(token));
            }
        }
        Ok(None)
    }

    /// Executes the directive in `line`, and returns the text to pass through to the driver, if any.
    fn execute_directive(&mut self, line: &[Token<'a>]) -> Result<Option<String>, PassError> {
        let Some((name, rest)) = line.split_first() else { return Ok(None) };
        match name.text {
            "if" | "ifdef" | "ifndef" | "elif" | "elifdef" | "elifndef" | "else" | "endif" => {
                self.execute_conditional(name, rest)?
            }
            _ if self.is_skipping() => self.driver_conditions.has_skipped_include |= name.text == "include",
            "define" => {
                let (macro_name, definition) =
                    Macro::parse(rest).map_err(|reason| self.make_error(name.span, reason))?;
                self.source.needs_validation |=
                    !is_ordinary_macro_name(macro_name) || !definition.is_well_formed();
                self.set_macro(macro_name, Some(definition));
            }
            "undef" => {
                let macro_name =
                    rest.first().ok_or_else(|| self.make_error(name.span, "#undef has no macro name"))?;
                self.source.needs_validation |= !is_ordinary_macro_name(macro_name) || rest.len() > 1;
                self.set_macro(macro_name, None);
                return Ok(Some(format!("#undef {}", macro_name.text)));
            }
            "include" => self.include_file(name.span, rest)?,
            "line" => self.execute_line_directive(name.span, rest)?,
            _ if name.kind == TokenKind::Number => {
                self.source.needs_validation = true;
                self.execute_line_directive(name.span, line)?
            }
            "pragma" => return Ok(self.execute_pragma(rest)?.map(|text| format!("#pragma {text}"))),
            "error" | "warning" => return Ok(Some(format!("#{}{}", name.text, self.read_message(name)?))),
            "ident" | "sccs" => self.source.needs_validation = true,
            other => {
                return Err(self.make_error(name.span, format_args!("#{other} is not a supported directive")));
            }
        }
        Ok(None)
    }

    /// Returns the rest of the line after `name`, in which the compiler recognizes no comment or literal.
    fn read_message(&mut self, name: &Token) -> Result<String, PassError> {
        let reader = self.readers.last_mut().expect("a directive is read from a file");
        // The span of `name` ends after its last character, which is never part of a trigraph.
        let rest = &reader.text[name.span.end as usize..];
        let spliced = SplicedText::new(rest, reader.has_trigraphs);
        let length = spliced.text.find(['\r', '\n']).unwrap_or(spliced.text.len());
        let message = spliced.text[..length].to_owned();

        if message.contains("/*") {
            let line_end = spliced.get_original_offset(length);
            let origin = Span { start: name.span.end + line_end as u32, ..name.span };
            reader.tokens.truncate(reader.next_index);
            reader.tokens.extend(lexer::tokenize(
                self.arena,
                &rest[line_end..],
                origin,
                reader.has_trigraphs,
            ));
        }
        self.source.needs_validation = true;
        self.count_work(name.span, rest.len() / TOKEN_BYTES)?;
        Ok(message)
    }

    fn set_macro(&mut self, name: &Token<'a>, definition: Option<Macro<'a>>) {
        let previous = self.macros.insert(name.text, definition.map(Into::into)).flatten();
        if previous.is_some_and(|previous| previous.is_instrumentation) {
            let reason = format!(
                "{0} is redefined, so it does not report; put the fallback under `#ifndef {0}`",
                name.text
            );
            self.uninstrumented_reasons.push(self.make_error(name.span, reason).0);
            self.source.uses_instrumentation_macros = true;
        }
    }

    fn execute_conditional(&mut self, name: &Token<'a>, rest: &[Token<'a>]) -> Result<(), PassError> {
        let previous_state = match name.text {
            "if" | "ifdef" | "ifndef" if self.is_skipping() => BranchState::Done,
            "if" | "ifdef" | "ifndef" => BranchState::Pending,
            _ if self
                .readers
                .last()
                .is_some_and(|reader| self.branches.len() > reader.outer_branch_count) =>
            {
                let previous = self.branches.pop().expect("an #if of this file is open");
                self.source.needs_validation |= previous.is_else && name.text != "endif";
                if previous.state == BranchState::Pending { BranchState::Pending } else { BranchState::Done }
            }
            _ => return Err(self.make_error(name.span, format_args!("#{} has no #if", name.text))),
        };
        self.source.needs_validation |= match name.text {
            "if" | "elif" => false,
            "else" | "endif" => !rest.is_empty(),
            "ifdef" | "ifndef" => !matches!(rest, [operand] if is_ordinary_macro_name(operand)),
            _ => true,
        };
        let is_taken = match (name.text, rest.first()) {
            ("endif", _) => return Ok(()),
            _ if previous_state == BranchState::Done => {
                self.queue_speculative_conditions(rest);
                false
            }
            ("else", _) => true,
            ("ifndef", Some(guard)) if self.is_include_guard(guard) => {
                !matches!(self.macros.get(guard.text), Some(Some(_)))
            }
            ("ifdef" | "elifdef", Some(word)) => self.is_defined(word),
            ("ifndef" | "elifndef", Some(word)) => !self.is_defined(word),
            _ => self.evaluate_condition(name.span, rest)?,
        };
        let state = if is_taken { BranchState::Active } else { previous_state };
        self.branches.push(Branch { state, is_else: name.text == "else" });
        Ok(())
    }

    /// Whether an included file starts with `#ifndef NAME` and an empty `#define NAME`. Such a name need not be probed,
    /// which saves most programs a probe build.
    fn is_include_guard(&self, name: &Token) -> bool {
        let Some(reader) =
            self.readers.last().filter(|reader| reader.path.is_some() && reader.next_index == 3)
        else {
            return false;
        };
        !is_standard_constant(name.text)
            && matches!(&reader.tokens[3..], [hash, define, word, next, ..]
            if (hash.text, define.text, word.text) == ("#", "define", name.text) && next.is_line_start)
    }

    fn execute_line_directive(&mut self, span: Span, tokens: &[Token<'a>]) -> Result<(), PassError> {
        let tokens = self.expand_tokens(tokens)?;
        let line = tokens.first().and_then(|number| number.text.parse::<u32>().ok());
        let line = line.ok_or_else(|| self.make_error(span, "#line has no line number"))?;
        let name = tokens.get(1..2).and_then(literal::parse_string).map(|name| &*self.arena.alloc_str(&name));
        self.source.needs_validation |= tokens.len() != 1 + usize::from(name.is_some())
            || tokens.iter().any(|token| token.text.contains('\\'))
            || !(1..1 << 31).contains(&line);
        self.files.set_line_number(tokens[0].span, line, name);
        Ok(())
    }
}
