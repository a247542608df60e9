//! The header `WWW-Authenticate`, by which a registry says where to get a token, and for what.

use url::Url;

/// The parameters of a `Bearer` challenge, with their names in lower case.
pub(super) struct Challenge(Vec<(String, String)>);

impl Challenge {
    /// A line may hold several challenges, and the header may have several lines.
    pub fn bearer<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut found: Option<Self> = None;
        for item in lines.flat_map(items) {
            let (scheme, parameter) = split_scheme(item.trim());
            match scheme {
                Some(_) if found.is_some() => break,
                Some(scheme) if scheme.eq_ignore_ascii_case("bearer") => found = Some(Self(Vec::new())),
                _ => {}
            }
            if let Some(Self(parameters)) = &mut found
                && let Some((name, value)) = parameter.split_once('=')
            {
                parameters.push((name.trim().to_lowercase(), value.trim().to_owned()));
            }
        }
        found
    }

    /// Where to ask for a token. `None` if no service is named, or one that is less safe to reach than the registry.
    pub fn token_url(&self, registry: &Url, repository: &str) -> Option<Url> {
        let mut url = Url::parse(self.parameter("realm")?).ok()?;
        if url.scheme() != "https" && url.scheme() != registry.scheme() {
            return None;
        }
        let pull = format!("repository:{repository}:pull");
        let named = self.parameter("scope").unwrap_or_default().split_whitespace().filter(|scope| *scope != pull);
        url.query_pairs_mut()
            .extend_pairs(named.map(|scope| ("scope", scope)))
            .append_pair("scope", &pull)
            .extend_pairs(self.parameter("service").map(|service| ("service", service)));
        Some(url)
    }

    fn parameter(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }
}

/// What stands between the commas outside quotes, without the quotes.
fn items(line: &str) -> Vec<String> {
    let mut items = Vec::new();
    let mut item = String::new();
    let mut is_quoted = false;
    let mut letters = line.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => item.extend(letters.next()),
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            letter => item.push(letter),
        }
    }
    items.push(item);
    items
}

/// An item that begins a challenge has the scheme before its parameter, or alone.
fn split_scheme(item: &str) -> (Option<&str>, &str) {
    let (word, rest) = item.split_once(' ').unwrap_or((item, ""));
    let is_parameter = word.is_empty() || word.contains('=') || rest.trim_start().starts_with('=');
    if is_parameter { (None, item) } else { (Some(word), rest) }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(r#"Bearer realm="https://a/t""#, "https://a/t scope=repository:web:pull")]
    #[case(r#"bearer Service=s, REALM = "https://a/t?x=1""#, "https://a/t x=1 scope=repository:web:pull service=s")]
    #[case(r#"Bearer realm="https://a/t",scope="repository:web:pull""#, "https://a/t scope=repository:web:pull")]
    #[case(
        r#"Bearer scope="repository:web:metadata_read,pull other",realm="https://a/t""#,
        "https://a/t scope=repository:web:metadata_read,pull scope=other scope=repository:web:pull"
    )]
    #[case(
        r#"Basic realm="a \", Bearer realm=https://b", Bearer realm="https://a/t", Other service="s""#,
        "https://a/t scope=repository:web:pull"
    )]
    #[case("Negotiate\nBearer realm=\"https://a/t\"", "https://a/t scope=repository:web:pull")]
    #[case(r#"Bearer realm="http://a/t""#, "refused")]
    #[case(r#"Bearer service="s""#, "refused")]
    #[case(r#"Basic realm="Bearer""#, "no token")]
    fn a_challenge_names_the_service_and_the_scope(#[case] header: &str, #[case] expected: &str) {
        let registry = "https://registry.example/v2/web/".parse().unwrap();
        let shown = match Challenge::bearer(header.lines()).map(|challenge| challenge.token_url(&registry, "web")) {
            None => "no token".to_owned(),
            Some(None) => "refused".to_owned(),
            Some(Some(url)) => {
                let pairs: String = url.query_pairs().map(|(name, value)| format!(" {name}={value}")).collect();
                format!("{}{pairs}", &url[..url::Position::AfterPath])
            }
        };
        assert_eq!(shown, expected);
    }
}
