//! The markers of one file: comments such as `# {"$imagescan": "web:tag"}`.

use fleet_gocompat::yaml::{self, Comment, Subject, WrittenScalar};
use serde_json::Value;

const KEYWORD: &str = "$imagescan";
/// The start of the keyword, which also finds one that is written as the kind is.
pub(super) const STEM: &str = "$image";

#[derive(Clone, Debug)]
pub(super) struct Marker {
    pub tag_name: String,
    pub part: Part,
    pub scalar: WrittenScalar,
}

/// What of an image the marked value holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    NameAndTag,
    Name,
    Tag,
    NameTagAndDigest,
}

/// Each marker with its line, or why it cannot be honoured.
pub(super) fn find(text: &str) -> Vec<(usize, Result<Marker, &'static str>)> {
    let comments = yaml::comments_containing(text, STEM).into_iter().filter(is_meant_as_marker);
    comments.map(|comment| (comment.line, read(comment))).collect()
}

/// Prose about markers is none, and neither is a marked line that was commented out.
fn is_meant_as_marker(comment: &Comment) -> bool {
    let text = comment.text.to_lowercase();
    let Some((before, _)) = text.split_once(KEYWORD) else { return false };
    // An editor may have made the quotes typographic.
    let before = before.trim_end_matches(['"', '\'', ' ', '“', '”', '‘', '’']);
    if comment.subject == Subject::Nothing { before == "{" } else { before.is_empty() || before.ends_with('{') }
}

fn read(comment: Comment) -> Result<Marker, &'static str> {
    let scalar = match comment.subject {
        Subject::Scalar(scalar) => scalar,
        Subject::Nothing | Subject::Structure => return Err("put it on the line of a value, directly after it"),
        Subject::Alias => return Err("it follows an alias; mark the value that has the anchor"),
        Subject::LongScalar => return Err("the value must stand on one line, without | or >"),
        Subject::TaggedScalar => return Err("the value must have no YAML tag but !!str"),
        Subject::Unknown => return Err("this document is not valid YAML; in a chart, mark a value of values.yaml"),
    };
    let parsed: Value = serde_json::from_str(&comment.text).unwrap_or_default();
    let name = parsed[KEYWORD].as_str().ok_or(r#"the whole comment must read {"$imagescan": "TAG_NAME"}"#)?;
    let (tag_name, part) = match name.rsplit_once(':') {
        Some((tag_name, "name")) => (tag_name, Part::Name),
        Some((tag_name, "tag")) => (tag_name, Part::Tag),
        Some((tag_name, "digest")) => (tag_name, Part::NameTagAndDigest),
        _ => (name, Part::NameAndTag),
    };
    Ok(Marker { tag_name: tag_name.to_owned(), part, scalar })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::typographic_quotes("{“$imagescan”: “web”}", true)]
    #[case::as_the_kind(r#"{"$imageScan": "web"}"#, true)]
    #[case::fluxs(r#"{"$imagepolicy": "team:web"}"#, false)]
    fn a_near_miss_is_reported(#[case] comment: &str, #[case] is_reported: bool) {
        let found = find(&format!("tag: 1.0.0 # {comment}\n"));
        assert_eq!(found.iter().filter(|(_, marker)| marker.is_err()).count(), usize::from(is_reported));
        assert_eq!(found.len(), usize::from(is_reported));
    }
}
