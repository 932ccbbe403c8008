//! How far apart two floats may be and still agree.

/// Two finite floats agree if they are within `max_ulps`, or within the other two bounds together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    pub max_ulps: u64,
    pub absolute: f64,
    /// A fraction of the right value's magnitude, as in NumPy's `isclose`.
    pub relative: f64,
}

impl Tolerance {
    #[inline]
    pub(super) fn is_exact(self) -> bool {
        self == Self::default()
    }

    #[inline]
    pub(super) fn covers_difference(self, left: f64, right: f64) -> bool {
        (left - right).abs() <= self.absolute + self.relative * right.abs()
    }
}
