//! Small pieces of wording that the command line and the dashboard share.

pub use fleet_bundle::suggest::object_name as suggestion;
pub use fleet_bundle::without_credentials;
use fleet_crds::Key;
use jiff::Timestamp;

/// Reads `namespace/name`.
pub(crate) fn parse_key(text: &str) -> Option<Key> {
    text.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
}

/// The time since then, as short as kubectl puts it: `40s`, `12m`, `3h5m`, `9d`.
pub fn age(then: Timestamp, now: Timestamp) -> String {
    // Another machine's clock may be ahead.
    let seconds = now.duration_since(then).as_secs().max(0);
    let minutes = seconds / 60;
    let hours = minutes / 60;
    match seconds {
        ..120 => format!("{seconds}s"),
        _ if hours < 2 => format!("{minutes}m"),
        _ if hours < 10 => format!("{hours}h{}m", minutes % 60),
        _ if hours < 48 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}

/// `1 cluster`, `1,200 clusters`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// With a comma between the thousands.
pub fn number(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// The name alone within that namespace, and `namespace/name` outside it.
pub fn name_from(namespace: &str, key: &Key) -> String {
    if *key.namespace == *namespace { key.name.to_string() } else { key.to_string() }
}

/// The first few names, and how many more there are, counting those whose names are not known. Names from several
/// namespaces have theirs.
pub fn listed(keys: &[Key], unnamed: usize, shown: usize) -> String {
    let spans_namespaces = keys.windows(2).any(|pair| pair[0].namespace != pair[1].namespace);
    let name = |key: &Key| if spans_namespaces { key.to_string() } else { key.name.to_string() };
    let names: Vec<_> = keys.iter().take(shown).map(name).collect();
    match keys.len() - names.len() + unnamed {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), number(more)),
    }
}

/// A command line in which every word stays one word, whatever it holds.
pub fn command(words: &[&str]) -> String {
    // Only a NUL cannot be quoted, and no name that Kubernetes accepts has one.
    shlex::try_join(words.iter().copied()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[test]
    fn names_from_several_namespaces_are_told_apart() {
        assert_eq!(listed(&[Key::new("a", "dev"), Key::new("a", "prod")], 0, 2), "dev, prod");
        assert_eq!(listed(&[Key::new("a", "prod"), Key::new("b", "prod")], 1, 2), "a/prod, b/prod and 1 more");
    }

    #[rstest]
    #[case(-5, "0s")]
    #[case(119, "119s")]
    #[case(120, "2m")]
    #[case(11_100, "3h5m")]
    #[case(90_000, "25h")]
    #[case(800_000, "9d")]
    fn ages(#[case] seconds: i64, #[case] shown: &str) {
        assert_eq!(age(Timestamp::UNIX_EPOCH, Timestamp::from_second(seconds).unwrap()), shown);
    }

    #[rstest]
    #[case::typo("shpo", Some("shop"))]
    #[case::folder_alone("database", Some("platform-services-database"))]
    #[case::nothing_near("monitoring", None)]
    fn nearest_name(#[case] typed: &str, #[case] nearest: Option<&str>) {
        let known = ["shop", "platform-services-database"];
        assert_eq!(suggestion(typed, known.into_iter()), nearest.map(|name| format!("; did you mean {name:?}?")));
    }

    #[rstest]
    #[case("https://me:s3cr/t@git.example/a.git", "https://git.example/a.git")]
    #[case("https://token@git.example/a", "https://git.example/a")]
    #[case("https://charts.example/a.tgz?signature=x", "https://charts.example/a.tgz")]
    #[case("git@git.example:a/b.git", "git@git.example:a/b.git")]
    #[case("me:token@git.example/a.git", "git.example/a.git")]
    #[case("token@git.example:a.git", "git.example:a.git")]
    fn credentials_are_left_out(#[case] url: &str, #[case] shown: &str) {
        assert_eq!(without_credentials(url), shown);
    }

    #[test]
    fn a_name_stays_one_word_in_a_command() {
        assert_eq!(command(&["kubectl", "describe", "role/a; $(b)"]), "kubectl describe 'role/a; $(b)'");
    }

    #[test]
    fn long_lists_are_counted() {
        let keys: Vec<_> = ["a", "b", "c"].iter().map(|name| Key::new("fleet", name)).collect();
        assert_eq!(listed(&keys, 0, 3), "a, b, c");
        assert_eq!(listed(&keys, 1004, 2), "a, b and 1,005 more");
    }
}
