//! Durations as Go writes them: `15s`, `1h30m`.

use std::time::Duration;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s, 5m or 1h30m")]
pub struct InvalidDuration(String);

/// An empty text or zero means that the field is not set.
pub fn parse(text: &str) -> Result<Option<Duration>, InvalidDuration> {
    if text.is_empty() {
        return Ok(None);
    }
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    let duration = Duration::from(parsed.ok_or_else(|| InvalidDuration(text.to_owned()))?);
    Ok(Some(duration).filter(|duration| !duration.is_zero()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_writes() {
        assert_eq!(parse("1h30m0s"), Ok(Some(Duration::from_secs(5400))));
        assert_eq!(parse("1.5s"), Ok(Some(Duration::from_millis(1500))));
        assert_eq!([parse(""), parse("0"), parse("0s")], [Ok(None), Ok(None), Ok(None)]);
        assert!(["15", "1d", "-5s", "soon"].iter().all(|text| parse(text).is_err()));
    }
}
