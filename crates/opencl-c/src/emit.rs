//! Writes the instrumented units, preserving the source line of each of the user's tokens.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

use kernscope_core::{ScalarType, ValueType, device};
use rustc_hash::FxHashMap;

use crate::checks::CheckRequirements;
use crate::encoding::format_for_display;
use crate::finite_math::FiniteMath;
use crate::functions::{self, Function, UnitStructure, is_call};
use crate::instrumentation_macros::{Expansion, Fragment, Invocation};
use crate::lexer::{Spelling, Token, TokenKind};
use crate::options::assumes_finite_math;
use crate::preprocess::PreprocessedUnit;
use crate::record::{RecordKind, RecordWriter};
use crate::splicing::escape_trigraphs;
use crate::{Config, InstrumentedProgram, PassError, Unit, literal, parameters};

const HIDDEN_PARAMETER_LIST: &str = "__global uint *ks_channel, uint4 ks_launch";
const HIDDEN_ARGUMENT_LIST: &str = "ks_channel, ks_launch";
/// The maximum nesting depth of instrumentation macros in each other's arguments.
const MAX_NESTING: usize = 64;
/// Above this many sites of one record kind, record writers are called and not inlined. See `before_channel.h`.
const MAX_INLINED_SITES: usize = 8;
/// A gap of more lines than this is replaced by a `#line` directive.
const MAX_BLANK_LINES: u32 = 8;

/// Whether generated code declares `name` in a scope that contains the user's tokens.
fn is_generated_variable(name: &str) -> bool {
    name.strip_prefix("ks_").is_some_and(|suffix| {
        ["channel", "launch", "group", "x", "y", "z", "item", "shown", "code", "holds", "operand", "is_taken"]
            .contains(&suffix)
            || suffix.parse::<u32>().is_ok()
    })
}

/// `record_writers` has one element for each site that writes a record.
fn generate_prelude(config: &Config, record_writers: &[RecordWriter]) -> String {
    let get_inline_flag = |record_kind| {
        u8::from(
            record_writers.iter().filter(|record_writer| record_writer.record_kind == record_kind).count()
                <= MAX_INLINED_SITES,
        )
    };
    let mut text = format!(
        "#define KS_FEW_ERRORS {}\n#define KS_FEW_TRACES {}\n",
        get_inline_flag(RecordKind::Error),
        get_inline_flag(RecordKind::Trace)
    );
    for vector in ValueType::LANES.into_iter().filter_map(|lanes| ValueType::new(ScalarType::Bool, lanes)) {
        text +=
            &format!("#define KS_LANES_{} {}u\n", vector.lanes(), vector.code() - ScalarType::Bool as u32);
    }
    text += &format!("#define KS_ATOMIC_READS {}\n", u8::from(config.atomic_reads));
    text + include_str!("../device/before_channel.h")
        + &device::generate_channel_code()
        + include_str!("../device/sites.h")
        + include_str!("../device/values.h")
        + &String::from_iter(
            BTreeSet::from_iter(record_writers)
                .into_iter()
                .map(|record_writer| record_writer.generate_definition()),
        )
}

/// Returns the expansion of each instrumentation macro in `unit`, and of each `if` that guards one under finite math,
/// keyed by the index of its first token.
fn expand_invocations<'a>(
    unit: &PreprocessedUnit<'a>,
    structure: &UnitStructure<'a>,
    config: &mut Config,
    program: &mut InstrumentedProgram,
    site_functions: &mut Vec<&'a str>,
    finite_math: &mut FiniteMath,
) -> Result<FxHashMap<usize, Expansion>, PassError> {
    let user_functions = ["assert", "printf"].map(|name| structure.has_function(name).then_some(name));
    let (mut expansions, mut enclosing_ends) = (FxHashMap::default(), Vec::new());
    for (index, name) in unit
        .tokens
        .iter()
        .enumerate()
        .filter(|(_, name)| name.invocation_number != 0 && !user_functions.contains(&Some(name.text)))
    {
        let make_error =
            |message: &str| unit.files.make_error(name.span, format_args!("{} {message}", name.text));
        let function = structure
            .find_enclosing_function(index)
            .ok_or_else(|| make_error("is outside any function that the source pass can parse"))?
            .name;
        let close = structure.find_closing_bracket(index + 1);
        if !is_call(&unit.tokens, index) || unit.tokens.get(close).is_none_or(|close| close.text != ")") {
            return Err(make_error("has unbalanced parentheses"));
        }
        enclosing_ends.retain(|&end| end > index);
        enclosing_ends.push(close);
        if enclosing_ends.len() > MAX_NESTING {
            return Err(make_error(&format!(
                "is nested in more than {MAX_NESTING} other instrumentation macros"
            )));
        }
        if let Some(expansion) = (Invocation { unit, tokens: index..close + 1, function }).expand_macro(
            config,
            program,
            finite_math,
        )? {
            site_functions.extend(expansion.uses_channel.then_some(function));
            expansions.insert(index, expansion);
        }
    }
    expansions
        .extend((0..unit.tokens.len()).filter_map(|index| Some((index, finite_math.expand_guard(index)?))));
    Ok(expansions)
}

/// Returns the first index at which a declaration is allowed in the block that opens at `brace`: after any pragmas that
/// must come first.
pub(crate) fn find_first_statement(tokens: &[Token], brace: usize) -> usize {
    let is_leading_pragma = |token: &Token| {
        token
            .text
            .split([' ', '\t', '('])
            .any(|word| ["FP_CONTRACT", "STDC", "fp", "float_control"].contains(&word))
    };
    let directives =
        tokens.iter().enumerate().skip(brace + 1).take_while(|(_, token)| token.kind == TokenKind::Directive);
    1 + directives.filter(|(_, token)| is_leading_pragma(token)).last().map_or(brace, |(index, _)| index)
}

/// Returns the declarations to insert at the start of function bodies, keyed by the index of the first statement.
fn list_declarations(
    unit: &PreprocessedUnit,
    structure: &UnitStructure,
    expansions: &FxHashMap<usize, Expansion>,
    checked_functions: &BTreeSet<&str>,
    instrumented_functions: &BTreeSet<String>,
    config: &Config,
) -> FxHashMap<usize, String> {
    let record_expansions = expansions.iter().filter(|(_, expansion)| expansion.record_writer.is_some());
    let bodies = record_expansions
        .filter_map(|(&index, _)| Some(structure.find_enclosing_function(index)?.body.start));
    let is_checked =
        |function: &&Function| !function.body.is_empty() && checked_functions.contains(function.name);
    let bodies =
        bodies.chain(structure.functions.iter().filter(is_checked).map(|function| function.body.start));
    let mut declarations = FxHashMap::from_iter(
        bodies.map(|brace| (find_first_statement(&unit.tokens, brace), "KS_FUNCTION_PROLOGUE ".to_owned())),
    );

    let Some(max_bytes) = config.max_parameter_bytes else { return declarations };
    let opaque_aliases = parameters::find_opaque_aliases(&unit.tokens);
    let instrumented =
        structure.functions.iter().filter(|function| instrumented_functions.contains(function.name));
    for function in instrumented.filter(|function| !function.body.is_empty()) {
        let assertion =
            parameters::make_size_assertion(&unit.tokens, structure, function, &opaque_aliases, max_bytes);
        declarations
            .entry(find_first_statement(&unit.tokens, function.body.start))
            .or_default()
            .extend(assertion);
    }
    declarations
}

pub(crate) fn emit_program(
    units: &[PreprocessedUnit],
    config: &mut Config,
    mut program: InstrumentedProgram,
    checks: CheckRequirements,
) -> Result<InstrumentedProgram, PassError> {
    let structures: Vec<_> = units.iter().map(|unit| UnitStructure::from_tokens(&unit.tokens)).collect();
    let checked_functions = BTreeSet::from_iter(checks.site_functions);
    let (mut site_functions, mut expansions) =
        (Vec::from_iter(checked_functions.iter().copied()), Vec::new());
    // Linking may inline a function into a unit that has other options.
    let has_finite_math = assumes_finite_math(config.link_options)
        || units.iter().any(|unit| assumes_finite_math(&unit.options));
    let mut finite_math_units = Vec::new();
    for (unit, structure) in units.iter().zip(&structures) {
        if let Some(token) = unit.tokens.iter().find(|token| is_generated_variable(token.text)) {
            return Err(unit.files.make_error(
                token.span,
                format_args!(
                    "`{}` is also the name of a variable that Kernscope generates; rename it",
                    token.text
                ),
            ));
        }
        program.uninstrumented_reasons.extend_from_slice(&unit.uninstrumented_reasons);
        let mut finite_math = FiniteMath::new(&unit.tokens, structure, has_finite_math);
        expansions.push(expand_invocations(
            unit,
            structure,
            config,
            &mut program,
            &mut site_functions,
            &mut finite_math,
        )?);
        finite_math_units.push(finite_math);
    }
    let parsed: Vec<_> = units.iter().map(|unit| &unit.tokens[..]).zip(&structures).collect();
    let instrumented_functions = functions::find_transitive_callers(&parsed, site_functions);
    for (unit, finite_math) in units.iter().zip(&finite_math_units) {
        finite_math.add_notices(unit, &parsed, &instrumented_functions, &mut program);
    }

    let warnings = include_str!("../device/warnings.h");
    let record_writers = Vec::from_iter(
        expansions
            .iter()
            .flat_map(FxHashMap::values)
            .filter_map(|expansion| expansion.record_writer)
            .chain(checks.record_writers),
    );
    let has_checks = !program.checks.is_empty();
    let has_exact_evaluation = finite_math_units.iter().any(FiniteMath::has_exact_evaluation);
    let prelude = if instrumented_functions.is_empty() && !has_exact_evaluation && !has_checks {
        String::new()
    } else {
        checks.definitions
            + &generate_prelude(config, &record_writers)
            + if has_exact_evaluation { include_str!("../device/classification.h") } else { "" }
            + &checks.device_code
    };
    for ((unit, structure), expansions) in units.iter().zip(&structures).zip(&expansions) {
        let mut writer = Writer {
            unit,
            structure,
            expansions,
            replacements: FxHashMap::default(),
            declarations: list_declarations(
                unit,
                structure,
                expansions,
                &checked_functions,
                &instrumented_functions,
                config,
            ),
            text: [crate::INSTRUMENTED_MARKER, warnings, &prelude].concat(),
            line: None,
            parenthesis_depth: 0,
            keeps_file_name: unit.tokens.iter().any(|token| token.spelling == Spelling::MainFileName),
        };
        (0..unit.tokens.len())
            .filter(|&index| {
                is_call(&unit.tokens, index) && instrumented_functions.contains(unit.tokens[index].text)
            })
            .for_each(|index| writer.add_hidden_parameters(index));
        writer.write_tokens(0..unit.tokens.len());
        program.units.push(Unit { text: writer.text + "\n", options: unit.options.clone() });
    }
    Ok(InstrumentedProgram { instrumented_functions, ..program })
}

struct Writer<'u, 'a> {
    unit: &'u PreprocessedUnit<'a>,
    structure: &'u UnitStructure<'a>,
    expansions: &'u FxHashMap<usize, Expansion>,
    /// Replacement text, keyed by token index.
    replacements: FxHashMap<usize, String>,
    declarations: FxHashMap<usize, String>,
    text: String,
    /// The file and line that the compiler attributes to the end of `text`.
    line: Option<(&'a str, u32)>,
    parenthesis_depth: usize,
    /// Whether `#line` must not name a file, because `__FILE__` has to expand to the driver's name for the source.
    keeps_file_name: bool,
}

impl<'a> Writer<'_, 'a> {
    /// Adds the hidden parameters or arguments to the declaration or call whose name is at `index`.
    fn add_hidden_parameters(&mut self, index: usize) {
        let (tokens, close) = (&self.unit.tokens, self.structure.find_closing_bracket(index + 1));
        // Inside a function, a prototype is recognized by a type between the start of the statement and the name.
        let is_type_token = |token: &&Token| {
            token.text == "*"
                || token.kind == TokenKind::Identifier
                    && !["return", "else", "do", "sizeof", "case"].contains(&token.text)
        };
        let start = index - tokens[..index].iter().rev().take_while(is_type_token).count();
        let follows_type = start < index
            && tokens[start].kind == TokenKind::Identifier
            && (tokens[index - 1].kind == TokenKind::Identifier
                || tokens[..start].last().is_some_and(|before| ";{}".contains(before.text)));
        let hidden = if follows_type || self.structure.find_enclosing_function(index).is_none() {
            HIDDEN_PARAMETER_LIST
        } else {
            HIDDEN_ARGUMENT_LIST
        };
        match tokens.get(index + 2..close) {
            Some([]) => self.replacements.insert(close, format!("{hidden})")),
            Some([Token { text: "void", .. }]) => self.replacements.insert(index + 2, hidden.to_owned()),
            _ => self.replacements.insert(close, format!(", {hidden})")),
        };
    }

    fn advance_to_line(&mut self, token: &Token) {
        let (file, line) = self.unit.files.locate_span(token.span);
        let line_delta =
            self.line.filter(|current| current.0 == file).and_then(|current| line.checked_sub(current.1));
        match line_delta {
            Some(lines) if lines <= MAX_BLANK_LINES => (0..lines).for_each(|_| self.text.push('\n')),
            // The parentheses may belong to a driver macro, whose arguments cannot contain a directive.
            _ if self.parenthesis_depth > 0 && self.line.is_some() => return,
            _ if self.keeps_file_name => self.text += &format!("\n#line {}\n", line.max(1)),
            _ => write!(
                self.text,
                "\n#line {} {}\n",
                line.max(1),
                literal::quote_string(&format_for_display(file))
            )
            .expect("writing to a String cannot fail"),
        }
        self.line = Some((file, line));
    }

    fn write_tokens(&mut self, mut range: Range<usize>) {
        while let Some(index) = range.next() {
            let token = &self.unit.tokens[index];
            if let Some(declaration) = self.declarations.remove(&index) {
                self.advance_to_line(token);
                self.text += &declaration;
            }
            if token.kind == TokenKind::Directive {
                self.line = None;
                self.advance_to_line(token);
                self.text += token.text;
                self.line = None;
                continue;
            }
            self.advance_to_line(token);
            if let Some(expansion) = self.expansions.get(&index) {
                self.parenthesis_depth += 1;
                for fragment in &expansion.fragments {
                    match fragment {
                        Fragment::Text(text) => self.text += text,
                        Fragment::Tokens(tokens) => self.write_tokens(tokens.clone()),
                    }
                }
                self.parenthesis_depth = self.parenthesis_depth.saturating_sub(1);
                range.start = self.structure.find_closing_bracket(index + 1) + 1;
            } else {
                self.parenthesis_depth = (self.parenthesis_depth + usize::from(token.text == "("))
                    .saturating_sub(usize::from(token.text == ")"));
                match self.replacements.get(&index) {
                    Some(replacement) => self.text += replacement,
                    None if token.spelling == Spelling::MainFileName => self.text += "__FILE__",
                    None => self.text += &escape_trigraphs(token.text),
                }
            }
            // Tokens that were adjacent in the source may stay adjacent, which keeps the compiler's messages readable.
            let is_adjacent = |next: &Token| {
                next.span.start == token.span.end && !next.has_leading_space && "()[],;".contains(next.text)
            };
            if !"([".contains(token.text) && !self.unit.tokens.get(index + 1).is_some_and(is_adjacent) {
                self.text.push(' ');
            }
        }
    }
}
