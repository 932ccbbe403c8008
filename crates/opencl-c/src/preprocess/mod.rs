//! The C preprocessor. It expands the user's macros, leaves the driver's, and marks the instrumentation macros.

mod arithmetic;
mod condition;
mod directive;
mod expand;
mod files;
mod include;
mod macros;
mod pragma;
mod state;
mod substitute;

use bumpalo::Bump;
use expand::Input;
pub(crate) use files::Files;
use kernscope_core::{Settings, device};
use rustc_hash::{FxHashMap, FxHashSet};
use state::Preprocessor;

use crate::driver_macros::DriverConditions;
use crate::lexer::Token;
use crate::options::Options;
use crate::{PassError, Source};

pub(crate) struct PreprocessedUnit<'a> {
    pub tokens: Vec<Token<'a>>,
    pub files: Files<'a>,
    /// The source text of the arguments of each instrumentation macro invocation.
    pub invocation_arguments: Vec<Vec<String>>,
    pub options: String,
    pub uninstrumented_reasons: Vec<String>,
}

pub(crate) fn run_preprocessor<'a>(
    arena: &'a Bump,
    source: &mut Source,
    options: &Options,
    settings: &Settings,
    driver_conditions: &mut DriverConditions,
) -> Result<PreprocessedUnit<'a>, PassError> {
    (source.uses_instrumentation_macros, source.uses_builtin_assert) = (!settings.checks.is_empty(), false);
    source.needs_validation = options.needs_validation;
    let (name, text) = (source.name.clone(), arena.alloc_str(&source.text));
    let mut preprocessor = Preprocessor {
        arena,
        source,
        options,
        driver_conditions,
        records_printf: settings.printf,
        files: Files::default(),
        readers: Vec::new(),
        branches: Vec::new(),
        included_once: FxHashSet::default(),
        macros: macros::create_builtin_macros(),
        pushed_macros: FxHashMap::default(),
        deferred_directives: Vec::new(),
        is_reading_arguments: false,
        invocation_arguments: Vec::new(),
        uninstrumented_reasons: Vec::new(),
        counter: 0,
        include_count: 0,
        expansion_depth: 0,
        expanded_token_count: 0,
    };
    let preamble = format!(
        "#define KERNSCOPE_H\n{}{}",
        device::generate_catalog_defines(&settings.catalog),
        options.directives
    );
    let text = preprocessor.truncate_at_nul(text);
    preprocessor.push_file(&name, None, text)?;
    preprocessor.push_file("<build options>", None, arena.alloc_str(&preamble))?;
    let (mut input, mut tokens) = (Input::from_files(), Vec::new());
    while let Some(token) = preprocessor.read_expanded_token(&mut input)? {
        tokens.append(&mut preprocessor.deferred_directives);
        match token.text {
            "_Pragma" => tokens.extend(preprocessor.execute_pragma_operator(token, &mut input)?),
            _ => tokens.push(token),
        }
    }
    tokens.append(&mut preprocessor.deferred_directives);

    preprocessor.source.needs_validation |= crate::validation::may_depend_on_output_context(&tokens);
    preprocessor.source.uses_builtin_assert = crate::functions::uses_builtin_assert(&tokens);
    Ok(PreprocessedUnit {
        tokens,
        files: preprocessor.files,
        invocation_arguments: preprocessor.invocation_arguments,
        options: options.driver_options.clone(),
        uninstrumented_reasons: preprocessor.uninstrumented_reasons,
    })
}
