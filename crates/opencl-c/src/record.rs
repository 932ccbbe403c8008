//! Generates the code with which a site writes its record.
//!
//! A site whose values are all scalars makes one call, to a record writer shared by the sites with the same record kind
//! and value count. That compiles several times faster than stores at each site, which only vectors then need.

use kernscope_core::layout::{RECORD_HEADER_WORDS, count_extra_type_words, get_type_position};

/// Selects the function of `sites.h` that reserves space for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RecordKind {
    Error,
    CodedError,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RecordWriter {
    pub record_kind: RecordKind,
    pub value_count: usize,
}

fn concatenate_strings(parts: impl Iterator<Item = String>) -> String {
    parts.collect()
}

impl RecordKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::CodedError => "coded_error",
            Self::Trace => "trace",
        }
    }

    /// The types and names of the parameters between the record's type words and the work item.
    fn get_extra_parameters(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Error => &[("uint", "ks_counter_index"), ("uint", "ks_is_warning")],
            Self::CodedError => &[("uint", "ks_counter_index"), ("long", "ks_code")],
            Self::Trace => &[("ulong", "ks_item")],
        }
    }
}

impl RecordWriter {
    /// Returns the indices of the record's words that hold type codes.
    fn iter_type_words(self) -> impl Iterator<Item = usize> + Clone {
        std::iter::once(1)
            .chain((RECORD_HEADER_WORDS as usize..).take(count_extra_type_words(self.value_count)))
    }

    /// Generates a block that opens the record, stores each value with `generate_store`, and closes the record.
    fn generate_write_block(
        self,
        arguments: &str,
        work_item_arguments: &str,
        generate_store: impl Fn(usize) -> String,
    ) -> String {
        let types = concatenate_strings(
            self.iter_type_words().skip(1).map(|word| format!("*ks_next++ = ks_types_{word};")),
        );
        let values = concatenate_strings(
            (0..self.value_count).map(|index| format!("ks_next = {};", generate_store(index))),
        );
        format!(
            "{{ uint ks_offset = ks_open_{}(ks_channel, ks_launch, ks_head, ks_types_1, {arguments}, {work_item_arguments}); if (ks_offset) {{ \
             KS_RECORD ks_next = ks_channel + ks_offset + KS_RECORD_HEADER_WORDS; {types}{values} ks_close_record(ks_channel + ks_offset); }} }}",
            self.record_kind.as_str()
        )
    }

    pub fn generate_definition(self) -> String {
        let (extra_parameters, name) = (self.record_kind.get_extra_parameters(), self.record_kind.as_str());
        let parameters = concatenate_strings(
            (self.iter_type_words().map(|word| format!(", uint ks_types_{word}")))
                .chain(extra_parameters.iter().map(|(type_name, name)| format!(", {type_name} {name}")))
                .chain((0..self.value_count).map(|index| format!(", ulong ks_{index}"))),
        );
        let arguments = Vec::from_iter(extra_parameters.iter().map(|(_, name)| *name)).join(", ");
        let body = self.generate_write_block(&arguments, "ks_group, ks_x, ks_y, ks_z", |index| {
            let (word, shift) = get_type_position(index);
            format!("ks_put_bits(ks_next, ks_types_{word} >> {shift}, ks_{index})")
        });
        format!(
            "KS_QUALIFIERS_{} void ks_send_{name}_{}(KS_WORDS ks_channel, uint4 ks_launch, uint ks_head{parameters}, \
             uint ks_group, ulong ks_x, uint ks_y, uint ks_z) {body}\n",
            name.to_uppercase(),
            self.value_count
        )
    }

    /// Generates statements that write the values `ks_0`, `ks_1` and so on. `arguments` are specific to the record
    /// kind.
    pub fn generate_call(self, site: u32, arguments: &str) -> String {
        let join_per_value = |format_value: &dyn Fn(usize) -> String| {
            concatenate_strings((0..self.value_count).map(format_value))
        };
        let kinds = join_per_value(&|index| format!("ks_kind_{index} = KS_KIND_OF(ks_{index}), "));
        let types = concatenate_strings(self.iter_type_words().map(|word| {
            let codes = join_per_value(&|index| match get_type_position(index) {
                (type_word, shift) if type_word == word => {
                    format!(" | KS_CODE_IN(ks_kind_{index}) << {shift}")
                }
                _ => String::new(),
            });
            format!("ks_types_{word} = 0{codes}, ")
        }));
        let (header_word_count, lengths) = (
            RECORD_HEADER_WORDS as usize + count_extra_type_words(self.value_count),
            join_per_value(&|index| format!(" + KS_WORDS_IN(ks_kind_{index})")),
        );
        let writer_call = format!(
            "ks_send_{}_{}(ks_channel, ks_launch, ks_head{}, {arguments}{}, KS_WORK_ITEM_IDS)",
            self.record_kind.as_str(),
            self.value_count,
            concatenate_strings(self.iter_type_words().map(|word| format!(", ks_types_{word}"))),
            join_per_value(&|index| format!(", ks_to_bits(ks_{index})")),
        );
        format!(
            "enum {{ {kinds}{types}ks_head = {site} | ({header_word_count}{lengths}) << KS_HEAD_LENGTH_SHIFT }}; \
             __builtin_choose_expr(KS_IS_SCALAR(0{}), {writer_call}, ({}));",
            join_per_value(&|index| format!(" | ks_kind_{index}")),
            self.generate_write_block(arguments, "KS_WORK_ITEM_IDS", |index| format!(
                "ks_put_value(ks_next, ks_{index})"
            )),
        )
    }
}
