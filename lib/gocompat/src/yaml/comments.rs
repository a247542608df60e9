//! Finds comments and the values that they follow, by their place in the text, so that one value can be replaced and
//! every other byte kept.

use std::ops::Range;
use std::panic::catch_unwind;

use libyaml_safer::{ScalarStyle, Scanner, Token, TokenData};

use super::{split, to_string};

const BOM: char = '\u{feff}';
const LINE_ENDS: [char; 2] = ['\n', '\r'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comment {
    /// Counted from 1.
    pub line: usize,
    /// Without the `#`, and trimmed.
    pub text: String,
    pub subject: Subject,
}

/// What stands before a comment on its line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Scalar(WrittenScalar),
    Nothing,
    /// A key, a dash or a bracket.
    Structure,
    Alias,
    /// A block scalar, or another that takes several lines.
    LongScalar,
    /// A scalar with a tag other than `!!str`.
    TaggedScalar,
    /// The document is not valid YAML, so this may be no comment at all.
    Unknown,
}

/// A value that stands on one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrittenScalar {
    /// Its bytes in the text, with any quotes.
    pub span: Range<usize>,
    pub value: String,
    quote: Option<char>,
}

impl WrittenScalar {
    /// How to write a string in its place: in the same quotes, or in quotes if it would else be no string.
    /// `word` must hold no blank, quote, backslash or comma.
    pub fn spell(&self, word: &str) -> String {
        match self.quote {
            Some(quote) => format!("{quote}{word}{quote}"),
            // Go takes a number that is too large, such as 12e4567, for a string, and other readers do not.
            None if word.parse::<f64>().is_ok() => format!("\"{word}\""),
            None => to_string(&word.into()).trim_end().to_owned(),
        }
    }
}

/// The comments that hold `word`, in order. Text within a scalar is no comment, whatever it looks like.
pub fn comments_containing(text: &str, word: &str) -> Vec<Comment> {
    let (readable, removed_boms) = for_scanning(text);
    let in_text = |offset: usize| offset + BOM.len_utf8() * removed_boms.partition_point(|bom| *bom <= offset);
    let mut comments = Vec::new();
    let mut part_start = 0;
    for part in split(&readable) {
        let found = if part.text.contains(word) { of_document(part.text, word) } else { Vec::new() };
        for mut comment in found {
            comment.line += part.first_line - 1;
            if let Subject::Scalar(WrittenScalar { span, .. }) = &mut comment.subject {
                let start = in_text(part_start + span.start);
                *span = start..start + span.len();
            }
            comments.push(comment);
        }
        part_start += part.text.len();
    }
    comments
}

/// The text as the loader reads it, and the offsets in it at which a byte-order mark was left out.
fn for_scanning(text: &str) -> (String, Vec<usize>) {
    let mut readable = String::with_capacity(text.len() + 1);
    let mut removed_boms = Vec::new();
    for mut line in text.split_inclusive('\n') {
        while let Some(rest) = line.strip_prefix(BOM) {
            removed_boms.push(readable.len());
            line = rest;
        }
        readable.push_str(line);
    }
    if !readable.ends_with('\n') {
        readable.push('\n');
    }
    (readable, removed_boms)
}

fn of_document(text: &str, word: &str) -> Vec<Comment> {
    let tokens = super::documents(text).ok().and_then(|_| tokens(text));
    let mut comments = Vec::new();
    let mut line_start = 0;
    let mut number = 1;
    for line in text.split_inclusive(LINE_ENDS) {
        let span = line_start..line_start + line.trim_end_matches(LINE_ENDS).len();
        let found = match &tokens {
            _ if !line.contains(word) => None,
            Some(tokens) => comment_in(text, span, tokens),
            None => probable_comment_in(line),
        };
        if let Some((comment, subject)) = found.filter(|(comment, _)| comment.contains(word)) {
            comments.push(Comment { line: number, text: comment.trim().to_owned(), subject });
        }
        line_start += line.len();
        number += usize::from(line.ends_with('\n'));
    }
    comments
}

/// Those that take up bytes, in order. Only blanks and comments lie between them.
fn tokens(text: &str) -> Option<Vec<Token>> {
    let scan = || {
        let mut scanner = Scanner::new();
        scanner.set_input(text.as_bytes());
        let mut tokens = Vec::new();
        loop {
            let token = Scanner::scan(&mut scanner).ok()?;
            if token.data == TokenData::StreamEnd {
                return Some(tokens);
            }
            if !span_of(&token).is_empty() {
                tokens.push(token);
            }
        }
    };
    // The scanner panics on a few malformed inputs.
    catch_unwind(scan).ok().flatten()
}

fn span_of(token: &Token) -> Range<usize> {
    token.start_mark.index as usize..token.end_mark.index as usize
}

fn comment_in<'a>(text: &'a str, line: Range<usize>, tokens: &[Token]) -> Option<(&'a str, Subject)> {
    let so_far = &tokens[..tokens.partition_point(|token| span_of(token).start < line.end)];
    let after_hash = |start: usize| Some(text.get(start..line.end)?.split_once('#')?.1);
    let Some(last) = so_far.last().filter(|last| span_of(last).end > line.start) else {
        return Some((after_hash(line.start)?, Subject::Nothing));
    };
    let span = span_of(last);
    if let TokenData::Scalar { style: ScalarStyle::Literal | ScalarStyle::Folded, .. } = last.data {
        // Only the line with the `|` or `>` can have a comment.
        return if span.start >= line.start { Some((after_hash(span.start)?, Subject::LongScalar)) } else { None };
    }
    Some((after_hash(span.end)?, subject(so_far, line.start)))
}

/// What the last of the tokens belongs to.
fn subject(tokens: &[Token], line_start: usize) -> Subject {
    let mut backwards = tokens.iter().rev().peekable();
    backwards.next_if(|token| token.data == TokenData::FlowEntry);
    let Some(token) = backwards.next().filter(|token| span_of(token).end > line_start) else {
        return Subject::Structure;
    };
    let (value, style) = match &token.data {
        TokenData::Scalar { .. } if span_of(token).start < line_start => return Subject::LongScalar,
        TokenData::Scalar { value, style } => (value, style),
        TokenData::Alias { .. } => return Subject::Alias,
        _ => return Subject::Structure,
    };
    for earlier in backwards {
        match &earlier.data {
            TokenData::Anchor { .. } => {}
            TokenData::Tag { handle, suffix } if handle == "!!" && suffix == "str" => {}
            TokenData::Tag { .. } => return Subject::TaggedScalar,
            TokenData::Key | TokenData::FlowMappingStart => return Subject::Structure,
            _ => break,
        }
    }
    let quote = match style {
        ScalarStyle::SingleQuoted => Some('\''),
        ScalarStyle::DoubleQuoted => Some('"'),
        _ => None,
    };
    Subject::Scalar(WrittenScalar { span: span_of(token), value: value.clone(), quote })
}

fn probable_comment_in(line: &str) -> Option<(&str, Subject)> {
    let (before, comment) = line.split_once('#')?;
    Some((comment, if before.trim().is_empty() { Subject::Nothing } else { Subject::Unknown }))
}
