//! Generates a function for each site, and a call for each instrumentation macro.

use kernscope_core::layout::*;
use kernscope_core::{ErrorCode, ScalarType, Severity, Site, SiteKind, SiteTable, ValueType, intern_stage};

use crate::rewrite::{Writer, write_disabled_macro};
use crate::scanner::{MacroKind, Source};
use crate::type_inference::TypedModule;
use crate::{Config, ShaderError};

#[derive(Default)]
pub struct SiteFunctions {
    pub table: SiteTable,
    pub functions: String,
    /// The site index of each invocation.
    site_indices: Vec<Option<u32>>,
}

pub fn format_type(value_type: ValueType) -> String {
    let scalar = format!("{:?}", value_type.scalar()).to_lowercase();
    if value_type.lanes() == 1 { scalar } else { format!("vec{}<{scalar}>", value_type.lanes()) }
}

/// Returns a `u32` expression for each word of the variable `name`.
fn generate_word_expressions(name: &str, value_type: ValueType) -> Vec<String> {
    let lane = |lane| {
        let value = if value_type.lanes() == 1 { name.to_owned() } else { format!("{name}[{lane}]") };
        match value_type.scalar() {
            ScalarType::F16 => vec![format!("pack2x16float(vec2(f32({value}), 0.0))")],
            ScalarType::F32 | ScalarType::I32 => vec![format!("bitcast<u32>({value})")],
            scalar if scalar.words() == 2 => {
                vec![format!("u32(bitcast<u64>({value}))"), format!("u32(bitcast<u64>({value}) >> 32u)")]
            }
            _ => vec![format!("u32({value})")],
        }
    };
    (0..value_type.lanes()).flat_map(lane).collect()
}

/// Returns an expression for an item or error code as its low and high words.
fn generate_key_expression(value_type: ValueType) -> Option<String> {
    match (value_type.scalar(), value_type.lanes()) {
        (ScalarType::U16 | ScalarType::U32, 1) => Some("vec2(u32(v0), 0u)".to_owned()),
        (ScalarType::I16 | ScalarType::I32, 1) => Some("ks_sign_extend(i32(v0))".to_owned()),
        (ScalarType::I64 | ScalarType::U64, 1) | (ScalarType::U32, 2) => {
            Some(format!("vec2({})", generate_word_expressions("v0", value_type).join(", ")))
        }
        _ => None,
    }
}

impl SiteFunctions {
    pub fn generate(source: &Source, typed: &TypedModule, config: &mut Config) -> Result<Self, ShaderError> {
        let mut sites = Self::default();
        for (invocation, types) in source.invocations.iter().zip(&typed.types) {
            let (MacroKind::Site(kind), Some(types)) = (invocation.kind, types) else {
                sites.site_indices.push(None);
                continue;
            };
            let site_index = sites
                .add_site(source.create_site(invocation, kind), types, config)
                .map_err(|reason| source.make_error(invocation.span.start, reason))?;
            sites.site_indices.push(Some(site_index));
        }
        Ok(sites)
    }

    /// Continues the numbering of `table`, whose functions are already generated.
    pub fn from_table(table: SiteTable) -> Self {
        Self { table, ..Self::default() }
    }

    /// Adds `site` and its function `ks_site_<index>`, whose parameters have `types`. Returns the index.
    pub fn add_site(&mut self, site: Site, types: &[ValueType], config: &mut Config) -> Result<u32, String> {
        let site_index = self.table.push(site);
        self.define_site_function(site_index, types, config).map(|()| site_index)
    }

    fn define_site_function(
        &mut self,
        site_index: u32,
        types: &[ValueType],
        config: &mut Config,
    ) -> Result<(), String> {
        if site_index >= MAX_SITES {
            return Err(format!("the shader has more than {MAX_SITES} sites"));
        }
        let site = &self.table.sites()[site_index as usize];
        let first_value = types.len() - site.fields.len();
        let key = match first_value {
            0 => "vec2(0u)".to_owned(),
            _ => generate_key_expression(types[0])
                .ok_or("an item or a code must be an integer, or a vec2<u32> of its low and high words")?,
        };
        let mut header_words =
            vec![0; RECORD_HEADER_WORDS as usize + count_extra_type_words(site.fields.len())];
        let mut values = Vec::new();
        for (index, &value_type) in types.iter().enumerate().skip(first_value) {
            let (word, shift) = get_type_position(index - first_value);
            header_words[word] |= value_type.code() << shift;
            values.extend(generate_word_expressions(&format!("v{index}"), value_type));
        }
        let body: Vec<_> = header_words[RECORD_HEADER_WORDS as usize..]
            .iter()
            .map(|types| format!("{types}u"))
            .chain(values)
            .collect();
        let record_head =
            HEAD_DONE | (RECORD_HEADER_WORDS + body.len() as u32) << HEAD_LENGTH_SHIFT | site_index;
        let (record, counter_index) =
            (format!("{record_head}u, {}u", header_words[1]), self.table.get_first_counter_index(site_index));
        let stores: String = (RECORD_HEADER_WORDS..)
            .zip(&body)
            .map(|(word_index, word)| format!("ks_store(at + {word_index}u, {word}); "))
            .collect();
        let generate_record_write =
            |open_call: String| format!("let at = {open_call}; if at != 0u {{ {stores}}}");
        let error = generate_record_write(format!(
            "ks_open_error({record}, {counter_index}u, {}, {key})",
            config.catalog.describe(site, ErrorCode::None).severity == Severity::Warning
        ));
        let mut wrap_in_selection_test = |statements: String| {
            let stage = intern_stage(config.stages, &site.name)
                .ok_or(format!("there are more than {MAX_STAGES} stages"));
            stage.map(|stage| {
                format!("if ks_can_select_stage({stage}u) {{ if ks_is_stage_and_item_selected({stage}u, {key}) {{ {statements} }} }}")
            })
        };
        let (condition, return_type_and_body) = match site.kind {
            SiteKind::Raise | SiteKind::Bounds | SiteKind::Nan | SiteKind::Div | SiteKind::Uninit => {
                ("", format!("{{ {error} }}"))
            }
            SiteKind::RaiseMax => {
                let is_32_bit =
                    [ScalarType::I32, ScalarType::U32].contains(&types[0].scalar()) && types[0].lanes() == 1;
                is_32_bit.ok_or("the first value of KS_RAISE_MAX must be a u32 or an i32")?;
                (
                    "",
                    format!(
                        "{{ atomicMax(&ks_channel[ks_get_counter({counter_index}u + 1u)], u32(max(v0, 0))); {error} }}"
                    ),
                )
            }
            SiteKind::RaiseCode => (
                "",
                format!(
                    "{{ {} }}",
                    generate_record_write(format!("ks_open_coded_error({record}, {counter_index}u, {key})"))
                ),
            ),
            SiteKind::Check | SiteKind::Assert => {
                ("holds: bool, ", format!("-> bool {{ if !holds {{ {error} }} return holds; }}"))
            }
            SiteKind::Trace => (
                "",
                format!(
                    "{{ {} }}",
                    wrap_in_selection_test(generate_record_write(format!("ks_open_trace({record}, {key})")))?
                ),
            ),
            SiteKind::Show => (
                "",
                format!("-> bool {{ {} return false; }}", wrap_in_selection_test("return true;".to_owned())?),
            ),
        };
        let parameters: String = types
            .iter()
            .enumerate()
            .map(|(index, &value_type)| format!("v{index}: {}, ", format_type(value_type)))
            .collect();
        self.functions +=
            &format!("fn ks_site_{site_index}({condition}{parameters}) {return_type_and_body}\n");
        Ok(())
    }

    pub fn write_call(&self, writer: &mut Writer, index: usize) {
        let (invocation, recurse) =
            (&writer.source.invocations[index], |writer: &mut Writer, index| self.write_call(writer, index));
        let offset = invocation.span.start;
        let (kind, site_index) = match (invocation.kind, self.site_indices[index]) {
            (MacroKind::HasError { now }, _) => {
                return writer.write_generated(offset, &format!("ks_has_error({now})"));
            }
            (MacroKind::Site(_), None) => return write_disabled_macro(writer, index),
            (MacroKind::Site(kind), Some(site_index)) => (kind, site_index),
        };
        writer.write_generated(offset, &format!("ks_site_{site_index}("));
        if matches!(kind, SiteKind::Check | SiteKind::Assert) {
            writer.write_generated(
                offset,
                if kind == SiteKind::Assert { "ks_get_setting(KS_ASSERTS_ENABLED) == 0u || (" } else { "(" },
            );
            writer.copy_source(invocation.arguments[0].clone(), &recurse);
            writer.write_generated(offset, "), ");
        }
        for value in invocation.get_typed_arguments() {
            writer.copy_source(value.clone(), &recurse);
            writer.write_generated(offset, ", ");
        }
        writer.write_generated(offset, ")");
    }
}
