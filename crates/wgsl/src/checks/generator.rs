//! Generates the site and the WGSL function of each check.

use kernscope_core::{ScalarType, Site, SiteTable, ValueType};

use crate::Config;
use crate::sites::{SiteFunctions, format_type};

/// A floating-point scalar in generated code.
pub struct FloatExpression {
    pub text: String,
    pub scalar: ScalarType,
}

impl FloatExpression {
    /// Compares the magnitude's bits with those of infinity. A compiler may assume that no float is a NaN, and fold a
    /// floating-point comparison.
    fn compare_with_infinity(&self, operator: &str) -> String {
        let text = &self.text;
        match self.scalar {
            ScalarType::F64 => {
                format!("((bitcast<u64>({text}) & 0x7ffffffffffffffflu) {operator} 0x7ff0000000000000lu)")
            }
            _ => format!("((bitcast<u32>(f32({text})) & 0x7fffffffu) {operator} 0x7f800000u)"),
        }
    }
}

/// An operation that can produce a NaN or an infinity.
#[derive(Clone, Copy)]
pub enum FloatOperation {
    Binary(&'static str),
    Builtin { name: &'static str, is_componentwise: bool },
}

pub fn is_float(value_type: ValueType) -> bool {
    matches!(value_type.scalar(), ScalarType::F16 | ScalarType::F32 | ScalarType::F64)
}

/// Returns component `lane` of the parameter `v{index}`, or all its components if `lane` is `None`.
fn list_components(index: usize, value_type: ValueType, lane: Option<usize>) -> Vec<FloatExpression> {
    let texts = match (value_type.lanes(), lane) {
        _ if !is_float(value_type) => Vec::new(),
        (1, _) => vec![format!("v{index}")],
        (_, Some(lane)) => vec![format!("v{index}[{lane}]")],
        (lane_count, None) => (0..lane_count).map(|lane| format!("v{index}[{lane}]")).collect(),
    };
    texts.into_iter().map(|text| FloatExpression { text, scalar: value_type.scalar() }).collect()
}

/// Returns an expression that equals the parameter `v{index}`, though the compiler cannot prove it.
fn generate_opaque_copy(index: usize, value_type: ValueType) -> String {
    if !is_float(value_type) {
        return format!("v{index}");
    }
    let (float, bits) = if value_type.scalar() == ScalarType::F64 { ("f64", "u64") } else { ("f32", "u32") };
    let components =
        list_components(index, value_type, None).into_iter().map(|FloatExpression { text, scalar }| {
            let scalar = format!("{scalar:?}").to_lowercase();
            format!("{scalar}(bitcast<{float}>(bitcast<{bits}>({float}({text})) ^ {bits}(ks_zero)))")
        });
    format!("{}({})", format_type(value_type), Vec::from_iter(components).join(", "))
}

/// Returns a condition that holds if any of `values` compares with infinity as `operator` says.
fn generate_any_test(values: &[FloatExpression], operator: &str) -> String {
    let tests = values.iter().map(|value| value.compare_with_infinity(operator));
    format!("({})", Vec::from_iter(tests).join(" | "))
}

fn format_parameters(types: &[ValueType]) -> String {
    types
        .iter()
        .enumerate()
        .map(|(index, &value_type)| format!("v{index}: {}, ", format_type(value_type)))
        .collect()
}

/// Each `define_*` method returns the name of the function that it generates.
pub struct Generator<'a, 'b> {
    pub config: &'a mut Config<'b>,
    sites: SiteFunctions,
    function_count: usize,
}

impl<'a, 'b> Generator<'a, 'b> {
    pub fn new(table: SiteTable, config: &'a mut Config<'b>) -> Self {
        Self { config, sites: SiteFunctions::from_table(table), function_count: 0 }
    }

    /// Returns all sites, and the text of the generated functions.
    pub fn finish(self) -> (SiteTable, String) {
        (self.sites.table, self.sites.functions)
    }

    fn define_function(&mut self, signature_and_body: &str) -> String {
        let name = format!("ks_check_{}", self.function_count);
        self.function_count += 1;
        self.sites.functions += &format!("fn {name}{signature_and_body}\n");
        name
    }

    /// Adds `site`, and returns a statement that reports the parameters `v0`, `v1`… as its values.
    fn generate_report(&mut self, site: Site, names: &[&str], types: &[ValueType]) -> Result<String, String> {
        let fields = names[..types.len()].iter().map(|&name| name.to_owned()).collect();
        let site_index = self.sites.add_site(Site { fields, ..site }, types, self.config)?;
        let arguments: String = (0..types.len()).map(|index| format!("v{index}, ")).collect();
        Ok(format!("ks_site_{site_index}({arguments});"))
    }

    pub fn define_placeholder(&mut self) -> String {
        self.define_function("() {}")
    }

    /// `fn(index, length, is_valid) -> bool`. An access counts once, at its first invalid index.
    pub fn define_index_check(&mut self, site: Site, types: [ValueType; 2]) -> Result<String, String> {
        let report = self.generate_report(site, &["index", "length"], &types)?;
        // The conversion makes a negative index larger than any length.
        let unsigned = if types[0].scalar().words() == 2 { "u64" } else { "u32" };
        Ok(self.define_function(&format!(
            "({}is_valid: bool) -> bool {{ let is_inside = {unsigned}(v0) < {unsigned}(v1); \
             if is_valid & !is_inside {{ {report} }} return is_valid & is_inside; }}",
            format_parameters(&types)
        )))
    }

    /// `fn(dividend, divisor)`, which applies `operator`, and gives zero in each component whose divisor is zero.
    pub fn define_division(
        &mut self,
        site: Site,
        operator: &str,
        value_type: ValueType,
    ) -> Result<String, String> {
        let report = self.generate_report(site, &["dividend", "divisor"], &[value_type; 2])?;
        let name = format_type(value_type);
        let any = if value_type.lanes() == 1 { "" } else { "any" };
        Ok(self.define_function(&format!(
            "(v0: {name}, v1: {name}) -> {name} {{ let is_zero = v1 == {name}(); \
             if {any}(is_zero) {{ {report} }} return select(v0 {operator} v1, {name}(), is_zero); }}"
        )))
    }

    /// `fn(operands…)`, which reports at `sites`, a `NanResult` and an `InfResult`.
    ///
    /// It repeats the operation on opaque copies of the operands. A second use of the shader's own result would stop
    /// the driver from fusing or reassociating it, and so change its rounding.
    pub fn define_result_check(
        &mut self,
        sites: [Site; 2],
        operation: FloatOperation,
        types: &[ValueType],
        result_type: ValueType,
    ) -> Result<String, String> {
        let copies =
            types.iter().enumerate().map(|(index, &value_type)| generate_opaque_copy(index, value_type));
        let copies: Vec<_> = copies.collect();
        let (names, result, is_componentwise) = match operation {
            FloatOperation::Binary(operator) => (&["dividend", "divisor"][..], copies.join(operator), true),
            FloatOperation::Builtin { name, is_componentwise } => {
                (&["x", "y", "z"][..], format!("{name}({})", copies.join(", ")), is_componentwise)
            }
        };
        let lanes: Vec<_> =
            if is_componentwise { (0..result_type.lanes()).map(Some).collect() } else { vec![None] };

        // A launch's id is never 0, which the compiler cannot know.
        let mut body = format!("let ks_zero = u32(ks_launch.id == 0u); let v{} = {result}; ", types.len());
        for (site, (result_operator, operand_operator)) in sites.into_iter().zip([(">", ">"), ("==", ">=")]) {
            let tests = lanes.iter().map(|&lane| {
                let operands = (0..types.len()).flat_map(|index| list_components(index, types[index], lane));
                format!(
                    "({} & !{})",
                    generate_any_test(&list_components(types.len(), result_type, lane), result_operator),
                    generate_any_test(&Vec::from_iter(operands), operand_operator)
                )
            });
            let condition = Vec::from_iter(tests).join(" | ");
            body += &format!("if {condition} {{ {} }} ", self.generate_report(site, names, types)?);
        }
        Ok(self.define_function(&format!("({}) {{ {body}}}", format_parameters(types))))
    }

    /// `fn(index, value)`, or `fn(value)` if `index_type` is `None`. `floats` are the scalars of `value`.
    pub fn define_store_check(
        &mut self,
        site: Site,
        index_type: Option<ValueType>,
        type_name: &str,
        floats: &[FloatExpression],
    ) -> Result<String, String> {
        let report = self.generate_report(site, &["index"], index_type.as_slice())?;
        Ok(self.define_function(&format!(
            "({}ks_value: {type_name}) {{ if {} {{ {report} }} }}",
            format_parameters(index_type.as_slice()),
            generate_any_test(floats, ">")
        )))
    }
}
