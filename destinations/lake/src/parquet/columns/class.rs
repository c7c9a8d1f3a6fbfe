//! Values, told apart just enough to know which columns hold them exactly.

use sdp_formats::json::Scalar;

use crate::kind::Kind;

/// An integer is wide if no double holds it, and huge if no long does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Boolean,
    Text,
    Double,
    /// An object, an array, or what no other type holds.
    Other,
    Natural,
    WideNatural,
    Negative,
    WideNegative,
    Huge,
    WideHuge,
}

use Class::*;

impl Class {
    pub const ALL: [Self; 10] = [
        Boolean,
        Text,
        Double,
        Other,
        Natural,
        WideNatural,
        Negative,
        WideNegative,
        Huge,
        WideHuge,
    ];

    /// Null has none.
    #[inline]
    pub fn of(value: &Scalar<'_>) -> Option<Self> {
        Some(match *value {
            Scalar::Null => return None,
            Scalar::Boolean(_) => Boolean,
            Scalar::Text(_) => Text,
            Scalar::Double(_) => Double,
            Scalar::Other => Other,
            Scalar::Integer(integer) => {
                let size = integer.unsigned_abs() as u64;
                let is_wide =
                    size.leading_zeros() + size.trailing_zeros() < 64 - f64::MANTISSA_DIGITS;
                let classes = match integer {
                    ..0 => [Negative, WideNegative],
                    _ if integer <= i64::MAX.into() => [Natural, WideNatural],
                    _ => [Huge, WideHuge],
                };
                classes[usize::from(is_wide)]
            }
        })
    }

    pub fn is_number(self) -> bool {
        !matches!(self, Boolean | Text | Other)
    }

    pub fn fits(self, kind: Kind) -> bool {
        match kind {
            Kind::Json => true,
            Kind::Boolean => self == Boolean,
            Kind::String => self == Text,
            Kind::Double => matches!(self, Double | Natural | Negative | Huge),
            Kind::Long => matches!(self, Natural | WideNatural | Negative | WideNegative),
            Kind::Unsigned => matches!(self, Natural | WideNatural | Huge | WideHuge),
            Kind::Timestamp => false,
        }
    }

    /// The type of the column that it goes to when it does not fit its field's.
    pub fn sibling(self) -> Kind {
        match self {
            Boolean => Kind::Boolean,
            Text => Kind::String,
            Double => Kind::Double,
            Natural | WideNatural | Negative | WideNegative => Kind::Long,
            Other | Huge | WideHuge => Kind::Json,
        }
    }
}
