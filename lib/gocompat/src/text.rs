//! Bytes to text.

use std::borrow::Cow;

use crate::{Error, Result};

/// Decodes UTF-8, or what a byte-order mark announces, and removes the mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // UTF-16 without a mark passes for UTF-8 that is full of NULs.
    let fault = if malformed { text.find(char::REPLACEMENT_CHARACTER) } else { text.find('\0') };
    match fault {
        Some(offset) => Err(Error::at(line_at(&text, offset), "the text is not valid UTF-8; save the file as UTF-8")),
        None => Ok(text),
    }
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::decode;

    #[rstest]
    #[case::plain(b"a\xc3\xa9")]
    #[case::marked(b"\xef\xbb\xbfa\xc3\xa9")]
    #[case::little_endian(b"\xff\xfea\0\xe9\0")]
    #[case::big_endian(b"\xfe\xff\0a\0\xe9")]
    fn encodings_give_the_same_text(#[case] bytes: &[u8]) {
        assert_eq!(decode(bytes).unwrap(), "aé");
    }

    #[rstest]
    #[case::latin_1(b"a\nb\xe9\n", 2)]
    #[case::unmarked_utf_16(b"a\0\n\0", 1)]
    fn other_bytes_are_refused_by_line(#[case] bytes: &[u8], #[case] line: usize) {
        assert_eq!(decode(bytes).unwrap_err().line, Some(line));
    }
}
