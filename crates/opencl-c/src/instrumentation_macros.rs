//! Expands each invocation of an instrumentation macro.

use std::ops::Range;

use kernscope_core::layout::{MAX_SITES, MAX_STAGES};
use kernscope_core::printf::{FormatSegment, parse_format};
use kernscope_core::{Site, SiteKind};

use crate::encoding::format_for_display;
use crate::finite_math::FiniteMath;
use crate::lexer::{Span, Token, join_tokens, split_arguments};
use crate::preprocess::{Files, PreprocessedUnit};
use crate::record::{RecordKind, RecordWriter};
use crate::{Config, InstrumentedProgram, PassError, literal};

/// A record holds this many of the widest vectors, or four times as many scalars.
const MAX_PRINTED_VECTORS: usize = 15;

/// Generated text, or the user's own tokens.
pub(crate) enum Fragment {
    Text(String),
    Tokens(Range<usize>),
}

#[derive(Default)]
pub(crate) struct Expansion {
    pub fragments: Vec<Fragment>,
    pub uses_channel: bool,
    pub record_writer: Option<RecordWriter>,
}

impl Expansion {
    pub fn append_text(mut self, text: impl Into<String>) -> Self {
        self.fragments.push(Fragment::Text(text.into()));
        self
    }

    pub fn append_fragments(mut self, fragments: Vec<Fragment>) -> Self {
        self.fragments.extend(fragments);
        self
    }

    pub fn append_tokens(mut self, tokens: &Range<usize>) -> Self {
        self.fragments.push(Fragment::Tokens(tokens.clone()));
        self
    }

    /// Appends code that evaluates each of `values` once.
    fn append_evaluation(mut self, values: &[Range<usize>]) -> Self {
        for (index, value) in values.iter().enumerate() {
            self = self
                .append_text(format!("__auto_type ks_{index} = ((void)0, ("))
                .append_tokens(value)
                .append_text("));");
        }
        self
    }

    /// Appends code that writes a record of the values last evaluated. `arguments` are specific to `record_kind`.
    fn append_record_write(
        self,
        site: u32,
        record_kind: RecordKind,
        value_count: usize,
        arguments: &str,
    ) -> Self {
        let record_writer = RecordWriter { record_kind, value_count };
        Self {
            uses_channel: true,
            record_writer: Some(record_writer),
            ..self.append_text(record_writer.generate_call(site, arguments))
        }
    }

    fn append_record(
        self,
        site: u32,
        record_kind: RecordKind,
        values: &[Range<usize>],
        arguments: &str,
    ) -> Self {
        self.append_evaluation(values).append_record_write(site, record_kind, values.len(), arguments)
    }
}

/// Adds `site` to the program's table, located at `span` in `function`, and returns its number.
pub(crate) fn add_site(
    site: Site,
    files: &Files,
    span: Span,
    function: &str,
    program: &mut InstrumentedProgram,
) -> Result<u32, PassError> {
    if program.table.sites().len() >= MAX_SITES as usize {
        return Err(
            files.make_error(span, format_args!("the program has more than the limit of {MAX_SITES} sites"))
        );
    }
    let ((file, line), (text, column_range)) = (files.locate_span(span), files.get_line_text(span));
    if let Some((name, text)) = files.get_file_text(span) {
        program.files.entry(format_for_display(name)).or_insert_with(|| format_for_display(text));
    }
    let function = Some(function.to_owned());
    let name = format_for_display(&site.name);
    let fields = site.fields.iter().map(|field| format_for_display(field)).collect();
    Ok(program.table.push(
        Site { name, fields, file: format_for_display(file), line, function, ..site }
            .with_source_line(&format_for_display(text), column_range),
    ))
}

/// One invocation of an instrumentation macro in a function.
pub(crate) struct Invocation<'u, 'a> {
    pub unit: &'u PreprocessedUnit<'a>,
    /// From the macro name to its `)`.
    pub tokens: Range<usize>,
    pub function: &'a str,
}

impl Invocation<'_, '_> {
    fn get_name_token(&self) -> &Token<'_> {
        &self.unit.tokens[self.tokens.start]
    }

    fn make_error(&self, message: impl std::fmt::Display) -> PassError {
        self.unit.files.make_error(self.get_name_token().span, message)
    }

    /// Returns each argument's token range and source text. If a macro expands to several arguments, the text is that
    /// of the expansion.
    fn parse_arguments(&self) -> (Vec<Range<usize>>, Vec<String>) {
        let mut next_index = self.tokens.start + 2;
        let argument_tokens = split_arguments(&self.unit.tokens[next_index..self.tokens.end - 1]);
        let mut argument_texts =
            self.unit.invocation_arguments[self.get_name_token().invocation_number as usize - 1].clone();
        if argument_texts.len() != argument_tokens.len() {
            argument_texts = argument_tokens.iter().map(|argument| join_tokens(argument)).collect();
        }
        let take_range = |argument: &&[Token]| {
            let start = next_index;
            next_index += argument.len() + 1;
            start..start + argument.len()
        };
        let mut ranges: Vec<_> = argument_tokens.iter().map(take_range).collect();
        // A wrapper macro with empty `__VA_ARGS__` leaves an empty last argument.
        if ranges.pop_if(|last| Range::is_empty(last)).is_some() {
            argument_texts.pop();
        }
        (ranges, argument_texts)
    }

    fn add_site(&self, site: Site, program: &mut InstrumentedProgram) -> Result<u32, PassError> {
        add_site(site, &self.unit.files, self.get_name_token().span, self.function, program)
    }

    /// Returns `None` if the call must be left unchanged.
    pub fn expand_macro(
        &self,
        config: &mut Config,
        program: &mut InstrumentedProgram,
        finite_math: &mut FiniteMath,
    ) -> Result<Option<Expansion>, PassError> {
        let macro_name = self.get_name_token().text;
        let kind = match macro_name {
            "KS_HAS_ERROR" | "KS_HAS_ERROR_NOW" => {
                program.uses_has_error = true;
                let call = format!("{}(ks_channel, ks_launch)", macro_name.to_lowercase());
                return Ok(Some(Expansion { uses_channel: true, ..Expansion::default() }.append_text(call)));
            }
            "printf" => return self.expand_printf(config, program),
            _ => SiteKind::from_macro_name(macro_name).unwrap_or(SiteKind::Assert),
        };
        let (arguments, argument_texts) = self.parse_arguments();
        let leading_count = kind
            .check_arguments(arguments.len())
            .map_err(|reason| self.make_error(format_args!("{macro_name} {reason}")))?;
        let (first, values) = (&arguments[0], &arguments[leading_count..]);
        let mut name = argument_texts[0].clone();
        if kind.has_error_name() || kind.has_stage() {
            name = self.unit.tokens[first.clone()].iter().map(|token| token.text).collect();
            if !Site::is_valid_stage_name(&name) {
                return Err(self.make_error(format_args!(
                    "{macro_name} needs an identifier as its first argument, but got `{name}`"
                )));
            }
        }
        let warning_flag = u32::from(config.settings.catalog.is_warning(&name));
        let site = Site {
            kind,
            name: name.clone(),
            fields: argument_texts[leading_count..].to_vec(),
            ..Site::default()
        };
        let site = self.add_site(site, program)?;
        let counter_index = program.table.get_first_counter_index(site);
        let append_error_record = |code: Expansion| {
            code.append_record(site, RecordKind::Error, values, &format!("{counter_index}u, {warning_flag}u"))
        };

        let code = Expansion::default();
        Ok(Some(match kind {
            SiteKind::Raise => append_error_record(code.append_text("({")).append_text("})"),
            SiteKind::RaiseMax => code
                .append_text("({")
                .append_evaluation(values)
                .append_text(format!("ks_raise_maximum(ks_channel, ks_launch, {counter_index}u + 1, ks_0 > 0 ? (ulong)ks_0 : 0, KS_WORK_ITEM_IDS);"))
                .append_record_write(site, RecordKind::Error, values.len(), &format!("{counter_index}u, {warning_flag}u"))
                .append_text("})"),
            SiteKind::RaiseCode => {
                let code = code.append_text("({ long ks_code = (").append_tokens(first).append_text(");");
                code.append_record(
                    site,
                    RecordKind::CodedError,
                    values,
                    &format!("{counter_index}u, ks_code"),
                )
                .append_text("})")
            }
            SiteKind::Check => {
                let code = match finite_math.make_exact_condition(first) {
                    Some(condition) => code
                        .append_text("({")
                        .append_fragments(condition.declarations)
                        .append_text("__auto_type ks_holds = ((void)0, (")
                        .append_fragments(condition.original)
                        .append_text(")); if (KS_UNLIKELY(!(")
                        .append_fragments(condition.exact)
                        .append_text("))) {"),
                    None => code
                        .append_text("({ __auto_type ks_holds = ((void)0, (")
                        .append_tokens(first)
                        .append_text(")); if (KS_UNLIKELY(!ks_holds)) {"),
                };
                append_error_record(code).append_text("} ks_holds; })")
            }
            SiteKind::Assert if config.stages.is_none() && !config.settings.asserts => {
                // No notice may name a classification of a removed site.
                finite_math.make_exact_only(first);
                code.append_text("((void)0)")
            }
            SiteKind::Assert => {
                let assert_guard =
                    if config.stages.is_some() { "ks_are_asserts_enabled(ks_channel) &&" } else { "" };
                append_error_record(
                    code.append_text(format!("({{ if ({assert_guard} KS_UNLIKELY(!("))
                        .append_fragments(finite_math.make_exact_only(first))
                        .append_text("))) {"),
                )
                .append_text("} })")
            }
            SiteKind::Bounds | SiteKind::Nan | SiteKind::Div | SiteKind::Uninit => {
                unreachable!("no macro has the kind {kind:?}")
            }
            SiteKind::Trace | SiteKind::Show => {
                match (self.open_selection_block(&name, code.append_tokens(&arguments[1]), config)?, kind) {
                    (None, SiteKind::Show) => Expansion::default().append_text("(0)"),
                    (None, _) => Expansion::default().append_text("((void)0)"),
                    (Some(code), SiteKind::Show) => code.append_text("ks_shown; })"),
                    (Some(code), _) => code
                        .append_text("if (ks_shown) {")
                        .append_record(site, RecordKind::Trace, values, "ks_item")
                        .append_text("} })"),
                }
            }
        }))
    }

    /// Opens a block in which a flag holds whether `stage` and `item` are selected. Returns `None` if `stage` can never
    /// be selected.
    fn open_selection_block(
        &self,
        stage: &str,
        item: Expansion,
        config: &mut Config,
    ) -> Result<Option<Expansion>, PassError> {
        let selection = &config.settings.selection;
        let (stage_test, item_test) = match (&mut config.stages, selection.items.ranges()) {
            (Some(stages), _) => {
                let stage_number = kernscope_core::intern_stage(stages, stage).ok_or_else(|| {
                    self.make_error(format_args!("there are more than the limit of {MAX_STAGES} stages"))
                })?;
                (
                    format!("ks_is_stage_selected(ks_channel, ks_launch, {stage_number}u)"),
                    "(ks_launch.x & KS_ALLOCATION_ALL_ITEMS) || ks_is_item_selected(ks_channel, ks_item)"
                        .to_owned(),
                )
            }
            (None, _) if !selection.stages.matches(stage) => return Ok(None),
            (None, [(first, last)]) => ("1".to_owned(), format!("ks_item - {first}ul <= {}ul", last - first)),
            (None, _) => ("1".to_owned(), "ks_is_item_selected(ks_channel, ks_item)".to_owned()),
        };
        let mut code = Expansion { uses_channel: true, ..Expansion::default() };
        code = code.append_text(format!(
            "({{ ulong ks_item = 0; int ks_shown = {stage_test} && (ks_item = (ulong)("
        ));
        code.fragments.extend(item.fragments);
        Ok(Some(code.append_text(format!("), {item_test});"))))
    }

    fn expand_printf(
        &self,
        config: &mut Config,
        program: &mut InstrumentedProgram,
    ) -> Result<Option<Expansion>, PassError> {
        let (arguments, argument_texts) = self.parse_arguments();
        let parse_literal =
            |argument: &Range<usize>| literal::parse_string(&self.unit.tokens[argument.clone()]);
        let (mut values, mut fields) = (Vec::new(), Vec::new());
        let mut inline_string_arguments = || {
            let (original, mut format) = (parse_literal(arguments.first()?)?, String::new());
            let mut remaining_arguments = arguments.iter().zip(&argument_texts).skip(1);
            for piece in parse_format(&original)? {
                match piece {
                    FormatSegment::Text(text) => format += &text.replace('%', "%%"),
                    FormatSegment::Conversion(conversion) if conversion.specifier == 's' => {
                        let text = parse_literal(remaining_arguments.next()?.0)?;
                        let truncated =
                            &text[..text.floor_char_boundary(conversion.precision.unwrap_or(usize::MAX))];
                        format += &conversion.pad_text(truncated).replace('%', "%%");
                    }
                    FormatSegment::Conversion(conversion) => {
                        let (value, field) = remaining_arguments.next()?;
                        format += conversion.text;
                        values.push(value.clone());
                        fields.push(field.clone());
                        let max_value_count = if conversion.text.contains('v') {
                            MAX_PRINTED_VECTORS
                        } else {
                            4 * MAX_PRINTED_VECTORS
                        };
                        (values.len() <= max_value_count).then_some(())?;
                    }
                }
            }
            remaining_arguments.next().is_none().then_some(format)
        };
        let Some(format) = inline_string_arguments() else {
            let reason = "this printf is printed and not recorded: its format and each %s must be a literal, with one argument per conversion";
            program.uninstrumented_reasons.push(self.make_error(reason).0);
            return Ok(None);
        };
        let site = Site {
            kind: SiteKind::Trace,
            name: "printf".to_owned(),
            fields,
            format: Some(format),
            ..Site::default()
        };
        let site = self.add_site(site, program)?;
        let selection_block =
            self.open_selection_block("printf", Expansion::default().append_text("KS_LINEAR_ID"), config)?;
        // The values are evaluated regardless of the selection, as `printf` evaluates them.
        Ok(Some(match selection_block {
            Some(code) => code
                .append_evaluation(&values)
                .append_text("if (ks_shown) {")
                .append_record_write(site, RecordKind::Trace, values.len(), "ks_item")
                .append_text("} 0; })"),
            None => {
                let evaluate = |code: Expansion, value| {
                    code.append_text("(void)(").append_tokens(value).append_text(");")
                };
                values.iter().fold(Expansion::default().append_text("({"), evaluate).append_text("0; })")
            }
        }))
    }
}
