//! Colour, and text from git or clusters made harmless to a terminal.

use anstyle::{AnsiColor, Style};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Good,
    Waiting,
    Warning,
    Bad,
    Muted,
    Strong,
}

/// The cleaned text in the tone's colour.
pub fn paint(tone: Tone, text: impl AsRef<str>) -> String {
    let style = match tone {
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Waiting => AnsiColor::Cyan.on_default(),
        Tone::Warning => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
        Tone::Muted => Style::new().dimmed(),
        Tone::Strong => Style::new().bold(),
    };
    format!("{style}{}{style:#}", clean(text))
}

/// The text on one line, with whatever could steer a terminal or reorder the line spelt out.
pub fn clean(text: impl AsRef<str>) -> String {
    let mut cleaned = String::new();
    for character in text.as_ref().chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match character {
            '\n' | '\t' => cleaned.push(' '),
            _ if character.is_control() || reorders => cleaned.extend(character.escape_default()),
            _ => cleaned.push(character),
        }
    }
    cleaned
}

/// Like [`clean`], but keeps the line breaks.
pub fn clean_lines(text: &str) -> String {
    text.lines().map(clean).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    #[rstest]
    #[case::any_script("größe 日本", "größe 日本")]
    #[case::escape_sequence("a\x1b[2Jb", r"a\u{1b}[2Jb")]
    #[case::eight_bit_escape("a\u{9b}2J", r"a\u{9b}2J")]
    #[case::overwriting("failed\rReady", r"failed\rReady")]
    #[case::forged_line("a\nb", "a b")]
    #[case::reversal("a\u{202e}b", r"a\u{202e}b")]
    fn users_text_stays_text(#[case] text: &str, #[case] shown: &str) {
        assert_eq!(super::clean(text), shown);
    }
}
