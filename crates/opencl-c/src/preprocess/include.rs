//! Finds and opens included files.

use std::os::unix::fs::MetadataExt;

use super::state::{FileIdentity, FileReader, Preprocessor, is_kernscope_header};
use crate::driver_macros::Query;
use crate::encoding::encode_path;
use crate::lexer::{self, Span, Token, TokenKind, join_tokens};
use crate::source::MAX_SOURCE_BYTES;
use crate::{PassError, splicing, validation};

const MAX_INCLUDE_DEPTH: usize = 200;
const MAX_INCLUDES: usize = 1 << 16;

pub(super) struct HeaderName {
    pub text: String,
    pub is_angled: bool,
}

struct Header<'a> {
    path: String,
    text: &'a str,
    /// Whether only a driver that adds the working directory to its search path finds it.
    is_driver_specific: bool,
}

fn join_path(directory: &str, name: &str) -> String {
    if name.starts_with('/') || directory.is_empty() {
        return name.to_owned();
    }
    format!("{directory}{}{name}", if directory.ends_with('/') { "" } else { "/" })
}

impl<'a> Preprocessor<'a, '_> {
    pub(super) fn push_file(
        &mut self,
        name: &str,
        path: Option<String>,
        text: &'a str,
    ) -> Result<(), PassError> {
        if self.files.total_bytes + text.len() > MAX_SOURCE_BYTES {
            return Err(PassError(format!(
                "with {name}, the source exceeds the limit of {} MiB",
                MAX_SOURCE_BYTES >> 20
            )));
        }

        let contains_trigraph = splicing::contains_trigraph(text);
        let has_trigraphs = contains_trigraph
            && self.driver_conditions.query_condition("'??-' == '~'".to_owned()).unwrap_or(true);
        self.source.needs_validation |= contains_trigraph || validation::has_unusual_character(text);

        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let file = self.files.add_file(self.arena.alloc_str(name), text);
        let tokens = lexer::tokenize(self.arena, text, Span { file, ..Span::default() }, has_trigraphs);
        // An unterminated comment is an error in skipped text too.
        self.source.needs_validation |= tokens.last().is_some_and(validation::is_unusual_token);
        self.readers.push(FileReader {
            tokens,
            next_index: 0,
            file,
            text,
            has_trigraphs,
            path,
            outer_branch_count: self.branches.len(),
        });
        Ok(())
    }

    /// Returns the part of `text`, a string given to `clCreateProgramWithSource`, that the driver compiles.
    pub(super) fn truncate_at_nul(&mut self, text: &'a str) -> &'a str {
        let Some((before, after)) = text.split_once('\0') else { return text };
        let is_complete = !after.trim_matches(['\0', ' ', '\t', '\r', '\n']).is_empty()
            && self.driver_conditions.get_result(Query::ReadsPastNul).unwrap_or(true);
        if is_complete { text } else { before }
    }

    /// Parses `"name"` or `<name>`.
    pub(super) fn parse_header_name(
        &mut self,
        span: Span,
        tokens: &[Token<'a>],
    ) -> Result<HeaderName, PassError> {
        let parse_literal = |tokens: &[Token]| match tokens {
            [name, ..] if name.kind == TokenKind::String || name.kind == TokenKind::HeaderName => {
                let text = name.text[1..name.text.len() - 1].to_owned();
                Some(HeaderName { text, is_angled: name.text.starts_with('<') })
            }
            [open, name @ .., close] if (open.text, close.text) == ("<", ">") => {
                Some(HeaderName { text: join_tokens(name), is_angled: true })
            }
            _ => None,
        };
        self.source.needs_validation |= tokens.len() != 1 || parse_literal(tokens).is_none();
        match parse_literal(tokens) {
            Some(name) => Ok(name),
            None => parse_literal(&self.expand_tokens(tokens)?)
                .ok_or_else(|| self.make_error(span, "#include has no file name")),
        }
    }

    fn read_header_file(&mut self, path: String) -> Option<Header<'a>> {
        let text = self.arena.alloc_str(self.source.read_file(&path)?);
        Some(Header { path, text, is_driver_specific: false })
    }

    fn read_supplied_header(&mut self, name: &str) -> Option<Header<'a>> {
        let (path, text) = self.source.find_supplied_header(name)?;
        let (path, text) = (path.to_owned(), self.arena.alloc_str(text));
        Some(Header { path, text: self.truncate_at_nul(text), is_driver_specific: false })
    }

    /// Searches the supplied headers, the including file's directory for a quoted name, and then the `-I` directories
    /// and the working directory in the driver's order.
    fn find_header(&mut self, name: &HeaderName) -> Option<Header<'a>> {
        let including_path = self.readers.last().and_then(|reader| reader.path.as_deref());
        // The main source counts as a file in the working directory.
        let directory =
            including_path.map_or(".", |path| &path[..path.rfind('/').map_or(0, |slash| slash + 1)]);
        let sibling_path = (!name.is_angled).then(|| join_path(directory, &name.text));
        let header = (sibling_path.as_ref().and_then(|path| self.read_supplied_header(path)))
            .or_else(|| self.read_supplied_header(&name.text))
            .or_else(|| self.read_header_file(sibling_path?));
        if header.is_some() {
            return header;
        }

        let directories = &self.options.include_directories;
        let listed =
            directories.iter().find_map(|directory| self.read_header_file(join_path(directory, &name.text)));
        match (listed, self.read_header_file(join_path(".", &name.text))) {
            (Some(listed), Some(local)) if listed.text != local.text => {
                let result =
                    self.driver_conditions.get_result(Query::PrefersIncludeDirectory(name.text.clone()));
                self.driver_conditions.has_skipped_include |= result.is_none();
                Some(if result.unwrap_or(true) { listed } else { local })
            }
            (None, Some(local)) => Some(Header { is_driver_specific: true, ..local }),
            (listed, _) => listed,
        }
    }

    /// Evaluates `__has_include`. The driver has directories of its own, so it decides if the pass finds nothing.
    pub(super) fn has_header(&mut self, name: &HeaderName) -> bool {
        if self.find_header(name).is_some_and(|header| !header.is_driver_specific) {
            return true;
        }
        if is_kernscope_header(&name.text) {
            self.source.kernscope_header_names.insert(name.text.clone());
            return true;
        }
        self.driver_conditions.query_condition(format!("__has_include(<{}>)", name.text)).unwrap_or(false)
    }

    pub(super) fn identify_file(&self, path: &str) -> FileIdentity {
        match encode_path(path).metadata() {
            Ok(metadata) if self.source.find_supplied_header(path).is_none() => {
                FileIdentity::Inode(metadata.dev(), metadata.ino())
            }
            _ => FileIdentity::Name(path.to_owned()),
        }
    }

    pub(super) fn include_file(&mut self, span: Span, tokens: &[Token<'a>]) -> Result<(), PassError> {
        let name = self.parse_header_name(span, tokens)?;
        let is_kernscope_header = is_kernscope_header(&name.text);
        self.source.uses_instrumentation_macros |= is_kernscope_header;
        self.include_count += 1;
        match self.find_header(&name) {
            _ if self.include_count > MAX_INCLUDES => Err(self
                .make_error(span, format_args!("there are more than the limit of {MAX_INCLUDES} includes"))),
            _ if self.readers.len() >= MAX_INCLUDE_DEPTH => {
                Err(self
                    .make_error(span, format_args!("includes are nested more than {MAX_INCLUDE_DEPTH} deep")))
            }
            Some(header) => {
                self.source.needs_validation |= header.is_driver_specific;
                if self.included_once.contains(&self.identify_file(&header.path)) {
                    return Ok(());
                }
                self.push_file(header.path.trim_start_matches("./"), Some(header.path.clone()), header.text)
            }
            None if is_kernscope_header => {
                self.source.kernscope_header_names.insert(name.text);
                Ok(())
            }
            None => {
                Err(self
                    .make_error(span, format_args!("cannot find `{}`; add its directory with -I", name.text)))
            }
        }
    }
}
