//! Go's spellings of floating-point numbers.

use std::fmt::{Display, LowerExp};

/// The shortest `%g`, which `%v` and Go's YAML writer use: a million is `1e+06`.
pub(crate) fn general(number: impl Display + LowerExp) -> String {
    match scientific(&number) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        _ => number.to_string(),
    }
}

/// The spelling of `encoding/json`, which writes a whole number without a fraction.
pub(crate) fn json(number: impl Display + LowerExp) -> String {
    match scientific(&number) {
        Some((digits, exponent)) if !(-6..21).contains(&exponent) => format!("{digits}e{exponent:+}"),
        _ => number.to_string(),
    }
}

fn scientific(number: &impl LowerExp) -> Option<(String, i32)> {
    let text = format!("{number:e}");
    let (digits, exponent) = text.split_once('e')?;
    Some((digits.to_owned(), exponent.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    #[rstest]
    #[case(0.0, "0", "0")]
    #[case(2.5, "2.5", "2.5")]
    #[case(999_999.0, "999999", "999999")]
    #[case(1_234_567.0, "1.234567e+06", "1234567")]
    #[case(0.00001, "1e-05", "0.00001")]
    #[case(-3e-9, "-3e-09", "-3e-9")]
    #[case(1e21, "1e+21", "1e+21")]
    fn spellings(#[case] number: f64, #[case] general: &str, #[case] json: &str) {
        assert_eq!((super::general(number).as_str(), super::json(number).as_str()), (general, json));
    }
}
