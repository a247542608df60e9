//! Versions and version ranges as Helm reads them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A semantic version. Order and equality ignore build metadata and spelling.
#[derive(Clone, Debug, Default)]
pub struct Version {
    pub major: u64,
    pub minor: u64,
    pub patch: u64,
    pub prerelease: String,
    pub metadata: String,
    original: String,
}

impl Version {
    /// Takes only three numbers without a `v` or leading zeros, which tells an exact version from a range.
    pub fn parse_strict(text: &str) -> Result<Self> {
        let version = text.parse().ok().filter(|version: &Self| version.to_string() == text);
        version.ok_or_else(|| Error::new(format!("{text:?} is not an exact version such as 1.2.3")))
    }

    /// The text that was parsed.
    pub fn original(&self) -> &str {
        &self.original
    }

    pub fn is_prerelease(&self) -> bool {
        !self.prerelease.is_empty()
    }

    /// Also tells how many numbers stand before the first wildcard or gap.
    fn parse(text: &str, wildcards: bool) -> Option<(Self, usize)> {
        let (rest, metadata) = split_identifiers(text.strip_prefix('v').unwrap_or(text), '+')?;
        let (numbers, prerelease) = split_identifiers(rest, '-')?;
        let is_padded = |word: &str| word.len() > 1 && word.starts_with('0') && is_digits(word);
        let words: Vec<_> = numbers.split('.').collect();
        let is_valid = |word: &&str| is_digits(word) || (wildcards && matches!(*word, "x" | "X" | "*"));
        if words.len() > 3 || !words.iter().all(is_valid) || prerelease.split('.').any(is_padded) {
            return None;
        }
        let given = words.iter().take_while(|word| is_digits(word)).map(|word| word.parse().ok());
        let given = given.collect::<Option<Vec<u64>>>()?;
        let [major, minor, patch] = [0, 1, 2].map(|index| given.get(index).copied().unwrap_or(0));
        let [prerelease, metadata, original] = [prerelease, metadata, text].map(str::to_owned);
        Some((Self { major, minor, patch, prerelease, metadata, original }, given.len()))
    }

    fn numbers(&self) -> [u64; 3] {
        [self.major, self.minor, self.patch]
    }

    /// Numbers compare by value and come before words, as `Ok` comes before `Err`.
    fn identifiers(&self) -> impl Iterator<Item = Result<u64, &str>> {
        self.prerelease.split('.').map(|word| word.parse().or(Err(word)))
    }
}

fn is_digits(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

fn split_identifiers(text: &str, separator: char) -> Option<(&str, &str)> {
    let Some((head, tail)) = text.split_once(separator) else { return Some((text, "")) };
    let is_valid = |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    tail.split('.').all(is_valid).then_some((head, tail))
}

impl FromStr for Version {
    type Err = Error;

    /// Also takes a leading `v` and missing numbers, such as `v1.2`.
    fn from_str(text: &str) -> Result<Self> {
        let parsed = Self::parse(text, false).map(|(version, _)| version);
        parsed.ok_or_else(|| Error::new(format!("{text:?} is not a version such as 1.2.3")))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)?;
        let suffixes = [('-', &self.prerelease), ('+', &self.metadata)];
        let mut present = suffixes.iter().filter(|(_, suffix)| !suffix.is_empty());
        present.try_for_each(|(separator, suffix)| write!(formatter, "{separator}{suffix}"))
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |version: &Self| (version.numbers(), !version.is_prerelease());
        rank(self).cmp(&rank(other)).then_with(|| self.identifiers().cmp(other.identifiers()))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

/// A range such as `>=1.2 <2 || ^3`. An alternative takes prereleases only if one of its bounds is a prerelease.
#[derive(Clone, Debug)]
pub struct Constraint {
    alternatives: Vec<Vec<Bound>>,
}

impl Constraint {
    pub fn matches(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|bounds| {
            (!version.is_prerelease() || bounds.iter().any(|bound| bound.version.is_prerelease()))
                && bounds.iter().all(|bound| bound.admits(version))
        })
    }

    /// The highest candidate in the range, and of equals the first. Those that are no versions are passed over.
    pub fn best<'a>(&self, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let versions = candidates.into_iter().filter_map(|text| Some((text.parse::<Version>().ok()?, text)));
        let matching = versions.filter(|(version, _)| self.matches(version));
        matching.min_by(|(left, _), (right, _)| right.cmp(left)).map(|(_, text)| text)
    }
}

impl FromStr for Constraint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let alternatives = text.split("||").map(bounds).collect::<Option<_>>();
        let invalid = || Error::new(format!("{text:?} is not a version range such as 1.2.x or \">=1.2 <2\""));
        Ok(Self { alternatives: alternatives.ok_or_else(invalid)? })
    }
}

fn bounds(text: &str) -> Option<Vec<Bound>> {
    let mut words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty());
    let mut bounds: Vec<Bound> = Vec::new();
    while let Some(word) = words.next() {
        let (mut sign, rest) = word.split_at(word.find(|letter| !"<>=!~^".contains(letter)).unwrap_or(word.len()));
        if word == "-" {
            bounds.last_mut().filter(|lower| lower.operator == Operator::Equal)?.operator = Operator::AtLeast;
            sign = "<=";
        }
        let operator = match sign {
            "" | "=" => Operator::Equal,
            "!=" => Operator::Unequal,
            ">" => Operator::Above,
            "<" => Operator::Below,
            ">=" | "=>" => Operator::AtLeast,
            "<=" | "=<" => Operator::AtMost,
            "~" | "~>" => Operator::Tilde,
            "^" => Operator::Caret,
            _ => return None,
        };
        let (version, given) = Version::parse(if matches!(rest, "" | "-") { words.next()? } else { rest }, true)?;
        bounds.push(Bound { operator, version, given });
    }
    (!bounds.is_empty()).then_some(bounds)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Equal,
    Unequal,
    Above,
    Below,
    AtLeast,
    AtMost,
    Tilde,
    Caret,
}

#[derive(Clone, Debug)]
struct Bound {
    operator: Operator,
    /// With zeros for the numbers that were left open.
    version: Version,
    /// How many numbers were given: `1.2.x` and `1.2` have two.
    given: usize,
}

impl Bound {
    fn admits(&self, candidate: &Version) -> bool {
        let Self { version, given, .. } = self;
        let leading = |count: usize| candidate.numbers().iter().take(count).cmp(version.numbers().iter().take(count));
        let within = |count: usize| candidate >= version && leading(count).is_eq();
        let is_partial = matches!(given, 1 | 2);
        match self.operator {
            Operator::Equal if *given < 3 => within(*given),
            Operator::Equal => candidate == version,
            Operator::Unequal if *given == 2 => leading(2).is_ne() || candidate.prerelease != version.prerelease,
            Operator::Unequal if is_partial => leading(1).is_ne(),
            Operator::Unequal => candidate != version,
            Operator::Above if is_partial => leading(*given).is_gt(),
            Operator::Above => candidate > version,
            Operator::Below => candidate < version,
            Operator::AtLeast => candidate >= version,
            Operator::AtMost if *given < 3 => leading(if *given == 1 { 1 } else { 2 }).is_le(),
            Operator::AtMost => candidate <= version,
            Operator::Tilde if !is_partial && version.numbers() == [0; 3] => candidate >= version,
            Operator::Tilde => within((*given).min(2)),
            Operator::Caret => {
                let significant = version.numbers().iter().position(|number| *number > 0).map_or(3, |index| index + 1);
                within(if is_partial { significant.min(*given) } else { significant })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("1.2.3", "1.2.3 v1.2.3+build", "1.2.4 1.2.3-rc.1")]
    #[case("1.2", "1.2.0 1.2.9", "1.3.0 1.1.9")]
    #[case("*", "0.0.1 9.0.0", "1.0.0-rc.1")]
    #[case(">= 1.2, <2", "1.2.0 1.9.9", "1.1.9 2.0.0 1.5.0-beta")]
    #[case(">=1.19.0-0", "1.19.0-gke.1 1.30.2-eks-1 1.19.0", "1.18.9")]
    #[case(">1.2", "1.3.0", "1.2.9")]
    #[case("<=1.x", "1.9.9", "2.0.0")]
    #[case("!=1.2.x", "1.3.0", "1.2.5")]
    #[case("~1.2.3", "1.2.9", "1.3.0 1.2.2")]
    #[case("~1", "1.9.0", "2.0.0")]
    #[case("^1.2", "1.9.0", "2.0.0 1.1.0")]
    #[case("^0.2.3", "0.2.9", "0.3.0")]
    #[case("^0.0.3", "0.0.3", "0.0.4")]
    #[case("^0", "0.9.0", "1.0.0")]
    #[case("1.2 - 1.4 || 3", "1.2.0 1.4.9 3.1.0", "1.5.0 2.0.0")]
    fn ranges(#[case] range: &str, #[case] inside: &str, #[case] outside: &str) {
        let constraint: Constraint = range.parse().unwrap();
        let all = inside.split(' ').chain(outside.split(' '));
        let matching: Vec<_> = all.filter(|version| constraint.matches(&version.parse().unwrap())).collect();
        assert_eq!(matching.join(" "), inside);
    }

    #[rstest]
    fn malformed_ranges_are_refused(#[values("", "latest", ">=", "1.2.3.4", "1 ||", "- 2", "<>1")] range: &str) {
        assert!(range.parse::<Constraint>().is_err());
    }

    #[test]
    fn prereleases_order_by_their_identifiers() {
        let ascending = ["1.0.0-2", "1.0.0-10", "1.0.0-rc", "1.0.0-rc.1", "1.0.0", "v1.1"];
        assert!(ascending.map(|text| text.parse::<Version>().unwrap()).is_sorted_by(|left, right| left < right));
    }

    #[test]
    fn the_best_candidate_keeps_its_spelling() {
        let constraint: Constraint = "^1".parse().unwrap();
        assert_eq!(constraint.best(["1.9.0", "latest", "v1.10.0", "1.11.0-rc.1", "2.0.0"]), Some("v1.10.0"));
    }

    #[test]
    fn only_a_full_version_is_strict() {
        let strict = ["1.2.3-rc.1+a", "v1.2.3", "1.2", "1.02.3"].map(|text| Version::parse_strict(text).is_ok());
        assert_eq!(strict, [true, false, false, false]);
    }

    const NUMBER: &str = "(0|1|2|18446744073709551615)";

    proptest! {
        #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn alternatives_match_what_either_does(
            ranges in prop::array::uniform2(r"(|=|!=|[<>]=?|~|\^) ?v?[012x](\.[012x*]){0,2}(-rc)?( - 2| <2\.1|,|é)?"),
            numbers in prop::array::uniform3(NUMBER),
        ) {
            let version: Version = numbers.join(".").parse().unwrap();
            let matches = |range: &str| range.parse::<Constraint>().ok().map(|range| range.matches(&version));
            let either = matches(&ranges[0]).zip(matches(&ranges[1])).map(|(first, second)| first || second);
            prop_assert_eq!(matches(&ranges.join(" || ")), either);
            for operator in ["", "=", ">=", "<=", "~", "^"] {
                prop_assert_eq!(matches(&format!("{operator}{}", version.original())), Some(true));
            }
        }
    }
}
