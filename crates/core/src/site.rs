//! A site is one use of an instrumentation macro in a kernel's source. The device sends only its number.

use serde::{Deserialize, Serialize};

use crate::layout::{CODE_COUNTER_COUNT, MAX_STAGES, MAX_VALUES, SHAPE_VALUES_SHIFT};

/// The bytes of source kept on each side of the start of a site's macro, as generated code may be one long line.
const LINE_CONTEXT: usize = 400;

/// The index of `stage` in `stages`, to which it is appended if it is new. `None` if that would exceed `MAX_STAGES`.
pub fn intern_stage(stages: &mut Vec<String>, stage: &str) -> Option<u32> {
    let number = stages.iter().position(|known| known == stage).unwrap_or(stages.len());
    if number == stages.len() && number < MAX_STAGES as usize {
        stages.push(stage.to_owned());
    }
    (number < stages.len()).then_some(number as u32)
}

/// The instrumentation macro that a site invokes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SiteKind {
    /// `KS_RAISE`: reports a named error unconditionally.
    #[default]
    Raise,
    /// `KS_RAISE_CODE`: reports an error whose numeric code is computed at run time.
    RaiseCode,
    /// `KS_CHECK`: reports an error if its condition is false, and evaluates to the condition.
    Check,
    /// `KS_ASSERT`: like `KS_CHECK`, but it has no result and `--no-asserts` disables it.
    Assert,
    /// `KS_TRACE`: records values if its stage and item are selected.
    Trace,
    /// `KS_SHOW`: evaluates to whether its stage and item are selected, and records nothing.
    Show,
    /// `--check bounds`. It and the next three have no macro.
    Bounds,
    /// `--check nan`.
    Nan,
    /// `--check div`.
    Div,
    /// `--check uninit`.
    Uninit,
    /// `KS_RAISE_MAX`: like `KS_RAISE`, and keeps the largest first value of all occurrences.
    RaiseMax,
}

impl SiteKind {
    /// Each instrumentation macro with its site kind.
    pub const MACROS: [(&str, Self); 7] = [
        ("KS_RAISE", Self::Raise),
        ("KS_RAISE_CODE", Self::RaiseCode),
        ("KS_RAISE_MAX", Self::RaiseMax),
        ("KS_CHECK", Self::Check),
        ("KS_ASSERT", Self::Assert),
        ("KS_TRACE", Self::Trace),
        ("KS_SHOW", Self::Show),
    ];

    /// Returns the kind of the macro `name`, or `None` if `name` is not in [`Self::MACROS`].
    pub fn from_macro_name(name: &str) -> Option<Self> {
        Self::MACROS.iter().find(|(macro_name, _)| *macro_name == name).map(|(_, kind)| *kind)
    }

    /// Returns the macro and the kind of a site whose shape word is `shape`.
    pub fn from_shape(shape: u32) -> Option<(&'static str, Self)> {
        Self::MACROS.into_iter().find(|&(_, kind)| kind as u32 == shape % (1 << SHAPE_VALUES_SHIFT))
    }

    /// Whether the macro's first argument is the error's name.
    pub fn has_error_name(self) -> bool {
        matches!(self, Self::Raise | Self::RaiseMax)
    }

    /// The kind's name in reports.
    pub fn label(self) -> &'static str {
        match self {
            Self::Raise | Self::RaiseCode | Self::RaiseMax => "raise",
            Self::Check => "check",
            Self::Assert => "assert",
            Self::Trace => "trace",
            Self::Show => "show",
            Self::Bounds => "bounds",
            Self::Nan => "nan",
            Self::Div => "div",
            Self::Uninit => "uninit",
        }
    }

    /// Whether a source pass has added the site for `--check`.
    pub fn is_automatic(self) -> bool {
        matches!(self, Self::Bounds | Self::Nan | Self::Div | Self::Uninit)
    }

    /// Returns whether the macro takes a stage and an item, as `KS_TRACE` and `KS_SHOW` do.
    pub fn has_stage(self) -> bool {
        matches!(self, Self::Trace | Self::Show)
    }

    /// The number of macro arguments before the values, or an error message if `argument_count` is invalid.
    pub fn check_arguments(self, argument_count: usize) -> Result<usize, String> {
        let (leading_count, leading_description) = match self {
            Self::Raise | Self::RaiseMax => (1, "a name"),
            Self::RaiseCode => (1, "a code"),
            Self::Check | Self::Assert => (1, "a condition"),
            Self::Trace | Self::Show => (2, "a stage and an item"),
            Self::Bounds | Self::Nan | Self::Div | Self::Uninit => (0, "nothing"),
        };
        let max_value_count = if self == Self::Show { 0 } else { MAX_VALUES as usize };
        match argument_count.checked_sub(leading_count) {
            None => Err(format!("needs {leading_description}")),
            Some(0) if self == Self::RaiseMax => Err("needs a name and a value".to_owned()),
            Some(value_count) if value_count > max_value_count => Err(format!(
                "takes {leading_description} and at most {max_value_count} values, and is given {value_count}"
            )),
            Some(_) => Ok(leading_count),
        }
    }

    /// How many counters the site needs in each launch.
    pub fn counter_count(self) -> u32 {
        match self {
            Self::Raise
            | Self::Check
            | Self::Assert
            | Self::Bounds
            | Self::Nan
            | Self::Div
            | Self::Uninit => 1,
            // The second holds the maximum.
            Self::RaiseMax => 2,
            Self::RaiseCode => CODE_COUNTER_COUNT,
            Self::Trace | Self::Show => 0,
        }
    }
}

/// The static metadata of one instrumentation macro invocation in kernel source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    /// The macro that is invoked, which determines the meaning of `name`.
    pub kind: SiteKind,
    /// The error's name, the condition or code as written, or the stage.
    pub name: String,
    /// Each value's expression as written.
    pub fields: Vec<String>,
    /// The name or path of the source file that contains the invocation.
    pub file: String,
    /// The line number in `file`, starting at 1.
    pub line: u32,
    /// The source line, or empty if the source is unavailable.
    pub text: String,
    /// The byte range of the macro in `text`.
    pub span: (u32, u32),
    /// The name of the enclosing function, if known.
    pub function: Option<String>,
    /// The format of a recorded `printf` call, with its `%s` literals filled in. An automatic check has its object here.
    pub format: Option<String>,
}

impl Site {
    /// The site with its source line `text`, in which the macro covers `span`.
    pub fn with_source_line(self, text: &str, span: (u32, u32)) -> Self {
        let start = text.floor_char_boundary((span.0 as usize).saturating_sub(LINE_CONTEXT));
        let text = &text[start..text.floor_char_boundary(span.0 as usize + LINE_CONTEXT)];
        let to_relative_offset = |offset: u32| offset.saturating_sub(start as u32).min(text.len() as u32);
        Self { text: text.to_owned(), span: (to_relative_offset(span.0), to_relative_offset(span.1)), ..self }
    }

    /// Whether `text` is a word or dotted words, as a stage must be.
    pub fn is_valid_stage_name(text: &str) -> bool {
        text.split('.').all(|word| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || c == '_'))
    }
}

/// Identifies a site within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SiteId {
    /// The id of the site table.
    pub table: u32,
    /// The site's number in that table.
    pub site: u32,
}

/// The sites of one program, by number, and their counter indices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<Site>", into = "Vec<Site>")]
pub struct SiteTable {
    sites: Vec<Site>,
    first_counter_indices: Vec<u32>,
    counter_count: u32,
}

impl SiteTable {
    /// Adds a site and returns its number. Duplicate field names get a suffix: `x`, `x #2`.
    pub fn push(&mut self, mut site: Site) -> u32 {
        for index in (1..site.fields.len()).rev() {
            let duplicate_count =
                site.fields[..index].iter().filter(|field| **field == site.fields[index]).count();
            if duplicate_count > 0 {
                site.fields[index] += &format!(" #{}", duplicate_count + 1);
            }
        }
        self.first_counter_indices.push(self.counter_count);
        self.counter_count += site.kind.counter_count();
        self.sites.push(site);
        self.sites.len() as u32 - 1
    }

    /// All sites, indexed by site number.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Returns the site with this `number`, or `None` if `number` is out of range.
    #[inline]
    pub fn get(&self, number: u32) -> Option<&Site> {
        self.sites.get(number as usize)
    }

    /// Returns the index of the first error counter of site `number`. Panics if `number` is out of range.
    pub fn get_first_counter_index(&self, number: u32) -> u32 {
        self.first_counter_indices[number as usize]
    }

    /// The total number of error counters of all sites.
    pub fn counter_count(&self) -> u32 {
        self.counter_count
    }

    /// The number of sites that write trace records.
    pub fn count_trace_sites(&self) -> u32 {
        self.sites.iter().filter(|site| site.kind == SiteKind::Trace).count() as u32
    }

    /// Returns whether any site is a `KS_RAISE_CODE`, so that a launch needs a code table.
    pub fn has_codes(&self) -> bool {
        self.sites.iter().any(|site| site.kind == SiteKind::RaiseCode)
    }
}

impl From<Vec<Site>> for SiteTable {
    fn from(sites: Vec<Site>) -> Self {
        let mut table = Self::default();
        for site in sites {
            table.push(site);
        }
        table
    }
}

impl From<SiteTable> for Vec<Site> {
    fn from(table: SiteTable) -> Self {
        table.sites
    }
}
