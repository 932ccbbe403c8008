//! The catalog gives errors a code, a severity, field names and help.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ErrorCode, Site, SiteKind};

/// Whether a report counts as an error or as a warning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Severity {
    /// An error. This is the default.
    #[default]
    Error,
    /// A warning, which `KS_HAS_ERROR` ignores.
    Warning,
}

impl fmt::Display for Severity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Error { "error" } else { "warning" })
    }
}

impl From<Severity> for String {
    fn from(severity: Severity) -> Self {
        severity.to_string()
    }
}

impl TryFrom<String> for Severity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "error" => Ok(Self::Error),
            "warning" => Ok(Self::Warning),
            _ => Err(format!("the severity `{text}` is neither `error` nor `warning`")),
        }
    }
}

/// The catalog's metadata for one error name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CatalogEntry {
    /// The error's number for `KS_RAISE_CODE`.
    pub code: Option<i64>,
    /// Whether this is an error or a warning.
    pub severity: Severity,
    /// Names for the values, in place of their expressions.
    pub fields: Vec<String>,
    /// Help text, shown with the error.
    pub help: Option<String>,
}

/// The reason that [`Catalog::insert`] rejected an entry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message explains its fields")]
pub enum CatalogError {
    /// The new entry `second` has the same `code` as the existing entry `first`.
    #[error("`{first}` and `{second}` both have code {code}")]
    DuplicateCode { first: String, second: String, code: i64 },
    /// The `code` of the entry `name` fits in neither an `i32` nor a `u32`.
    #[error("the code {code} of `{name}` does not fit in 32 bits")]
    CodeOutOfRange { name: String, code: i64 },
    /// The entry `name` lists `field` more than once.
    #[error("`{name}` lists the field `{field}` twice")]
    DuplicateField { name: String, field: String },
}

/// Maps error names to their codes, severities, field names and help.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    entries: BTreeMap<String, CatalogEntry>,
    names_by_code: BTreeMap<u32, String>,
}

/// An error as it is shown to the user: its site combined with its catalog entry.
#[derive(Clone, Debug, PartialEq)]
pub struct ErrorDescription {
    /// The site's name or, for `KS_RAISE_CODE`, the code's catalog name, `code N` or `other codes`.
    pub name: String,
    /// The code that was raised or, for a site other than `KS_RAISE_CODE`, the catalog's code.
    pub code: Option<i64>,
    /// The catalog's severity, or [`Severity::Error`] if the error has no entry.
    pub severity: Severity,
    /// Each value's name from the catalog, or else its expression.
    pub fields: Vec<String>,
    /// The catalog's help text, if any.
    pub help: Option<String>,
    /// Whether the catalog has an entry for the error.
    pub is_in_catalog: bool,
}

impl Catalog {
    /// Adds an entry, or replaces the one with this name.
    pub fn insert(&mut self, name: &str, entry: CatalogEntry) -> Result<(), CatalogError> {
        let name = name.to_owned();
        let mut fields = entry.fields.iter().enumerate();
        if let Some((_, field)) = fields.find(|(index, field)| entry.fields[..*index].contains(field)) {
            return Err(CatalogError::DuplicateField { name, field: field.clone() });
        }
        if let Some(code) = entry.code {
            if !ErrorCode::is_in_range(code) {
                return Err(CatalogError::CodeOutOfRange { name, code });
            }
            if let Some(first) = self.names_by_code.get(&(code as u32)).filter(|first| **first != name) {
                return Err(CatalogError::DuplicateCode { first: first.clone(), second: name, code });
            }
        }
        if let Some(replaced) = self.entries.get(&name).and_then(|entry| entry.code) {
            self.names_by_code.remove(&(replaced as u32));
        }
        self.names_by_code.extend(entry.code.map(|code| (code as u32, name.clone())));
        self.entries.insert(name, entry);
        Ok(())
    }

    /// Adds the entries of `other` whose names and codes are not in use.
    pub fn fill_from(&mut self, other: &Self) {
        for (name, entry) in other.entries() {
            if !self.entries.contains_key(name) {
                self.insert(name, entry.clone()).ok();
            }
        }
    }

    /// The names and entries, sorted by name.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &CatalogEntry)> {
        self.entries.iter().map(|(name, entry)| (name.as_str(), entry))
    }

    /// The `KS_ERROR_<name>` constant and the value of each code, for kernels and host code.
    pub fn constants(&self) -> impl Iterator<Item = (String, i64)> {
        let to_identifier = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.entries()
            .filter_map(move |(name, entry)| Some((format!("KS_ERROR_{}", to_identifier(name)), entry.code?)))
    }

    /// Whether the entry called `name` has the severity [`Severity::Warning`].
    pub fn is_warning(&self, name: &str) -> bool {
        self.entries.get(name).is_some_and(|entry| entry.severity == Severity::Warning)
    }

    /// Whether an entry describes the `KS_RAISE_CODE` error with this `code`.
    pub fn has_code(&self, code: i64) -> bool {
        self.entries.contains_key(&self.get_code_name(code))
    }

    fn get_code_name(&self, code: i64) -> String {
        self.names_by_code.get(&(code as u32)).cloned().unwrap_or_else(|| format!("code {code}"))
    }

    pub(crate) fn list_warning_codes(&self) -> impl Iterator<Item = u32> {
        self.names_by_code.iter().filter(|(_, name)| self.is_warning(name)).map(|(code, _)| *code)
    }

    /// The name, code, severity, field names and help of the error raised at `site` with `code`.
    pub fn describe(&self, site: &Site, code: ErrorCode) -> ErrorDescription {
        let name = match code {
            ErrorCode::None | ErrorCode::Maximum(_) => site.name.clone(),
            ErrorCode::Number(code) => self.get_code_name(code),
            ErrorCode::Other => "other codes".to_owned(),
        };
        let is_in_catalog = self.entries.contains_key(&name);
        let entry = self.entries.get(&name).cloned().unwrap_or_default();
        let mut fields = site.fields.clone();
        for (field, renamed) in fields.iter_mut().zip(&entry.fields) {
            field.clone_from(renamed);
        }
        for field in fields.iter_mut().skip(entry.fields.len()).filter(|field| entry.fields.contains(field)) {
            field.push_str(" #2");
        }
        let code = match code {
            ErrorCode::Number(code) => Some(code),
            _ => entry.code.filter(|_| site.kind != SiteKind::RaiseCode),
        };
        let severity =
            if !is_in_catalog && site.is_warning_by_default() { Severity::Warning } else { entry.severity };
        ErrorDescription { name, code, severity, fields, help: entry.help, is_in_catalog }
    }
}
