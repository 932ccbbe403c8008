//! The preprocessor's state, which its parts share.

use std::rc::Rc;

use bumpalo::Bump;
use rustc_hash::{FxHashMap, FxHashSet};

use super::files::Files;
use super::macros::Macro;
use crate::driver_macros::DriverConditions;
use crate::lexer::{Span, Token};
use crate::options::Options;
use crate::{PassError, Source};

/// The maximum number of tokens that macros may produce in one unit. A long token counts once per [`TOKEN_BYTES`].
pub(super) const MAX_EXPANDED_TOKENS: usize = 1 << 24;

pub(super) const TOKEN_BYTES: usize = 32;

/// `None` for a name removed by `#undef`, which is therefore not a driver macro either.
pub(super) type MacroEntry<'a> = Option<Rc<Macro<'a>>>;

pub(super) struct Preprocessor<'a, 's> {
    pub arena: &'a Bump,
    pub source: &'s mut Source,
    pub options: &'s Options,
    pub driver_conditions: &'s mut DriverConditions,
    pub records_printf: bool,
    pub files: Files<'a>,
    pub readers: Vec<FileReader<'a>>,
    pub branches: Vec<Branch>,
    pub included_once: FxHashSet<FileIdentity>,
    pub macros: FxHashMap<&'a str, MacroEntry<'a>>,
    /// The entries of `macros` that `push_macro` saved. `None` if the name had none.
    pub pushed_macros: FxHashMap<String, Vec<Option<MacroEntry<'a>>>>,
    /// Directives for the driver that were inside a macro's arguments, and go before its expansion.
    pub deferred_directives: Vec<Token<'a>>,
    pub is_reading_arguments: bool,
    pub invocation_arguments: Vec<Vec<String>>,
    pub uninstrumented_reasons: Vec<String>,
    pub counter: u64,
    pub include_count: usize,
    pub expansion_depth: usize,
    pub expanded_token_count: usize,
}

impl Preprocessor<'_, '_> {
    pub(super) fn make_error(&self, span: Span, message: impl std::fmt::Display) -> PassError {
        self.files.make_error(span, message)
    }
}

/// Joins expanded `tokens` for the driver, with spaces so that no two can merge.
pub(super) fn join_with_spaces(tokens: &[Token]) -> String {
    tokens.iter().map(|token| token.text).collect::<Vec<_>>().join(" ")
}

/// Whether `name` is `kernscope.h`, whose definitions the pass provides itself.
pub(super) fn is_kernscope_header(name: &str) -> bool {
    std::path::Path::new(name).ends_with("kernscope.h")
}

pub(super) struct FileReader<'a> {
    pub tokens: Vec<Token<'a>>,
    pub next_index: usize,
    pub file: u32,
    pub text: &'a str,
    pub has_trigraphs: bool,
    /// `None` for the main source and the build options.
    pub path: Option<String>,
    /// The number of `#if`s that were open at the start of the file.
    pub outer_branch_count: usize,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum FileIdentity {
    /// A device number and an inode number.
    Inode(u64, u64),
    Name(String),
}

/// The current branch of an open `#if`.
#[derive(Clone, Copy)]
pub(super) struct Branch {
    pub state: BranchState,
    pub is_else: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BranchState {
    Active,
    Pending,
    /// An earlier branch was taken, or the whole `#if` is skipped.
    Done,
}
