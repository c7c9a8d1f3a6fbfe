//! What a schema allows a field to be.

/// A set of JSON's types. Null is left out, as any column holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Types(u8);

impl Types {
    pub const NONE: Self = Self(0);
    pub const BOOLEAN: Self = Self(1);
    pub const INTEGER: Self = Self(2);
    /// Integers too.
    pub const NUMBER: Self = Self(6);
    pub const STRING: Self = Self(8);
    /// Objects and arrays.
    pub const NESTED: Self = Self(16);
    pub const ANY: Self = Self(31);

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
