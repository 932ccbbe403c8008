//! The automatic checks of `--check`, and the errors that they report.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Site, SiteKind};

/// The checks that a source pass adds to kernels, whether or not they have a macro.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Checks {
    /// Reads and writes outside the object that their pointer was derived from.
    pub bounds: bool,
    /// Operations that make a NaN or an infinity, and stores of a NaN.
    pub nan: bool,
    /// Integer division by zero.
    pub div: bool,
    /// Reads of global or local memory that nothing has written.
    pub uninit: bool,
}

impl Checks {
    /// Every check.
    pub const ALL: Self = Self { bounds: true, nan: true, div: true, uninit: true };

    /// Whether no check is enabled.
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    /// These checks and `other`'s.
    pub fn union(self, other: Self) -> Self {
        Self {
            bounds: self.bounds || other.bounds,
            nan: self.nan || other.nan,
            div: self.div || other.div,
            uninit: self.uninit || other.uninit,
        }
    }
}

impl FromStr for Checks {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut checks = Self::default();
        for name in list.trim().trim_end_matches(',').split(',').map(str::trim) {
            match name.to_lowercase().as_str() {
                "bounds" => checks.bounds = true,
                "nan" => checks.nan = true,
                "div" => checks.div = true,
                "uninit" => checks.uninit = true,
                "all" => checks = Self::ALL,
                "none" => {}
                _ => return Err(format!("`{name}` is not one of bounds, nan, div, uninit, all and none")),
            }
        }
        Ok(checks)
    }
}

/// An error that an automatic check reports. Its variant's name is the error's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AutomaticError {
    /// A read outside its object.
    OutOfBoundsRead,
    /// A write or an atomic operation outside its object.
    OutOfBoundsWrite,
    /// An operation with no NaN operand gave a NaN.
    NanResult,
    /// An operation with finite operands gave an infinity.
    InfResult,
    /// A NaN was written to global memory.
    NanStore,
    /// An integer was divided by zero.
    DivisionByZero,
    /// Memory that nothing has written was read.
    UninitializedRead,
    /// An access ran without its check, as when the object of its pointer is not known.
    UncheckedAccess,
}

impl AutomaticError {
    /// Every error of an automatic check.
    pub const ALL: [Self; 8] = [
        Self::OutOfBoundsRead,
        Self::OutOfBoundsWrite,
        Self::NanResult,
        Self::InfResult,
        Self::NanStore,
        Self::DivisionByZero,
        Self::UninitializedRead,
        Self::UncheckedAccess,
    ];

    /// Returns a site of this error, with no values or location. `object` is the parameter or array that is accessed.
    pub fn create_site(self, object: Option<String>) -> Site {
        let kind = match self {
            Self::OutOfBoundsRead | Self::OutOfBoundsWrite | Self::UncheckedAccess => SiteKind::Bounds,
            Self::NanResult | Self::InfResult | Self::NanStore => SiteKind::Nan,
            Self::DivisionByZero => SiteKind::Div,
            Self::UninitializedRead => SiteKind::Uninit,
        };
        Site { kind, name: format!("{self:?}"), format: object, ..Site::default() }
    }
}

impl Site {
    /// The parameter or array that an automatic check guards.
    pub fn get_object(&self) -> Option<&str> {
        self.format.as_deref().filter(|_| self.kind.is_automatic())
    }

    /// Whether the site's error is a warning, unless the catalog has an entry for it.
    pub fn is_warning_by_default(&self) -> bool {
        self.kind == SiteKind::Nan && self.name != "NanStore"
            || self.kind == SiteKind::Bounds && self.name == "UncheckedAccess"
    }
}
