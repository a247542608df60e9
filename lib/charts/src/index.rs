//! A repository's `index.yaml`. Public ones reach 50 MB, so it is parsed as it arrives and only three fields of each
//! release are kept.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fleet_http::{Http, Request, compression, redact};
use libyaml_safer::{EventData, Parser};
use url::Url;

use crate::{Access, Error, select_version};

const MAX_DOWNLOAD_SIZE: u64 = 250 << 20;
const MAX_KEPT_SIZE: usize = 30 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Index {
    url: String,
    etag: Option<String>,
    charts: HashMap<String, Vec<Release>>,
    size: usize,
}

#[derive(Clone, Default)]
pub struct Release {
    pub version: String,
    pub url: String,
    pub digest: String,
}

impl Index {
    /// Fails with the cause, in words that quote nothing of the input.
    pub fn read(input: impl Read) -> Result<Self, String> {
        // The parser panics on some broken input, and on a block scalar that the input ends in without a line break.
        let input = YamlSafeReader { inner: input.chain(&b"\n"[..]), before: [0; 3] };
        let parsed = catch_unwind(AssertUnwindSafe(|| parse(BufReader::new(input))));
        parsed.unwrap_or_else(|_| Err("it is not valid YAML".into()))
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub fn select(&self, chart: &str, wanted: &str) -> Result<Release, Error> {
        let missing = || Error::NoChart { url: self.url.clone(), chart: chart.to_owned() };
        let releases = self.charts.get(chart).ok_or_else(missing)?;
        let versions: Vec<_> = releases.iter().map(|release| release.version.as_str()).collect();
        let version = select_version(chart, wanted, &versions)?;
        releases.iter().find(|release| release.version == version).cloned().ok_or_else(missing)
    }
}

/// The index, or the known one if the server says that it has not changed.
pub(crate) fn download(
    http: &Http,
    url: &Url,
    access: &Access,
    known: Option<&Arc<Index>>,
) -> Result<Arc<Index>, Error> {
    let mut headers = vec![("accept-encoding", "gzip")];
    if let Some(etag) = known.and_then(|known| known.etag.as_deref()) {
        headers.push(("if-none-match", etag));
    }
    let request = Request::get(url.clone(), &access.tls, access.authorization.clone());
    let response = http.send(Request { headers: &headers, ..request })?;
    if let Some(known) = known
        && response.status() == 304
    {
        return Ok(known.clone());
    }
    let url = redact(url.as_str());
    let etag = response.header("etag").map(str::to_owned);
    let text = compression::text(response.success()?.limit(MAX_DOWNLOAD_SIZE)?, MAX_DOWNLOAD_SIZE);
    let mut body = Body { inner: text.map_err(|error| compression::failure(&error))?, failure: None };
    let parsed = Index::read(&mut body);
    match (body.failure, parsed) {
        (Some(failure), _) => Err(failure),
        (None, Err(cause)) => Err(Error::BadIndex { url, cause }),
        (None, Ok(index)) => Ok(Arc::new(Index { url, etag, ..index })),
    }
}

/// Remembers why a read failed, which the parser would report as its own fault.
struct Body<R> {
    inner: R,
    failure: Option<Error>,
}

impl<R: Read> Read for Body<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect_err(|error| self.failure = Some(compression::failure(error).into()))
    }
}

/// JSON may spell an emoji as `\ud83d\ude80`, and may hold the control characters U+007F to U+009F as they are. YAML
/// refuses both. This makes other letters of them, which no version or address holds.
struct YamlSafeReader<R> {
    inner: R,
    before: [u8; 3],
}

impl<R: Read> Read for YamlSafeReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        for byte in &mut buffer[..count] {
            let is_escape = matches!(self.before, [b'\\', b'u', b'd' | b'D']);
            if is_escape && matches!(byte, b'8' | b'9' | b'a'..=b'f' | b'A'..=b'F') {
                *byte = b'0';
            }
            match (self.before[2], *byte) {
                (_, 0x7f) => *byte = b'?',
                // U+0085 stays, since it is a line break in YAML.
                (0xc2, 0x80..=0x84 | 0x86..=0x9f) => *byte = 0xbf,
                _ => {}
            }
            self.before = [self.before[1], self.before[2], *byte];
        }
        Ok(count)
    }
}

/// Where the parser stands in one open collection.
enum Step {
    Item,
    /// In a map, before a key.
    Key,
    /// In a map, at the value of this key.
    Value(String),
}

fn parse(input: impl BufRead) -> Result<Index, String> {
    let mut parser = Parser::new();
    parser.set_input(input);
    let mut index = Index::default();
    let mut release = Release::default();
    let mut has_entries = false;
    let mut path = Vec::new();
    for event in parser {
        let scalar = match event.map_err(|_| "it is not valid YAML")?.data {
            EventData::Scalar { value, .. } => value,
            EventData::Alias { .. } => String::new(),
            EventData::MappingStart { .. } | EventData::SequenceStart { .. } if path.len() >= MAX_DEPTH => {
                return Err("it is nested too deeply".into());
            }
            EventData::MappingStart { .. } => {
                path.push(Step::Key);
                continue;
            }
            EventData::SequenceStart { .. } => {
                path.push(Step::Item);
                continue;
            }
            EventData::MappingEnd | EventData::SequenceEnd => {
                path.pop();
                String::new()
            }
            _ => continue,
        };
        match path.as_slice() {
            [Step::Value(top)] if top == "entries" => has_entries = true,
            [Step::Value(top), Step::Value(chart), Step::Item, within @ ..] if top == "entries" => match within {
                [] => index.add(chart, std::mem::take(&mut release))?,
                [Step::Value(field)] if field == "version" => release.version.clone_from(&scalar),
                [Step::Value(field)] if field == "digest" => release.digest.clone_from(&scalar),
                [Step::Value(field), Step::Item] if field == "urls" && release.url.is_empty() => {
                    release.url.clone_from(&scalar);
                }
                _ => {}
            },
            _ => {}
        }
        match path.last_mut() {
            Some(step @ Step::Key) => *step = Step::Value(scalar),
            Some(step @ Step::Value(_)) => *step = Step::Key,
            Some(Step::Item) | None => {}
        }
    }
    if has_entries { Ok(index) } else { Err("it has no entries".into()) }
}

impl Index {
    fn add(&mut self, chart: &str, release: Release) -> Result<(), String> {
        if release.version.is_empty() || release.url.is_empty() {
            return Ok(());
        }
        self.size +=
            size_of::<Release>() + chart.len() + release.version.len() + release.url.len() + release.digest.len();
        if self.size > MAX_KEPT_SIZE {
            return Err(format!("its versions and addresses alone exceed the limit of {} MiB", MAX_KEPT_SIZE >> 20));
        }
        self.charts.entry(chart.to_owned()).or_default().push(release);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const INDEX: &str = "
apiVersion: v1
entries:
  empty: []
  web:
  - annotations: {version: 9.0.0}
    dependencies:
    - {name: db, version: 8.0.0}
    urls: [web-1.10.tgz, mirror.tgz]
    version: 1.10
  - {version: 2.0.0-rc.1, urls: [rc.tgz]}
  - {version: 1.2.0, urls: [old.tgz], digest: abc}
  - {version: 3.0.0}
";

    #[rstest]
    #[case("web", "", "web-1.10.tgz")]
    #[case("web", "1.2.0", "old.tgz")]
    #[case("web", "~1.2", "old.tgz")]
    #[case("web", ">=1.0.0-0", "rc.tgz")]
    #[case("web", "3.x", r#"no version of web matches "3.x"; the newest is 2.0.0-rc.1"#)]
    #[case("web", "latest", r#""latest" is neither a version nor a range of versions"#)]
    #[case("db", "", r#" lists no chart named "db""#)]
    fn a_version_is_selected(#[case] chart: &str, #[case] wanted: &str, #[case] expected: &str) {
        let selected = parse(INDEX.as_bytes()).unwrap().select(chart, wanted);
        assert_eq!(selected.map_or_else(|error| error.to_string(), |release| release.url), expected);
    }

    #[test]
    fn json_is_read_and_a_web_page_is_not() {
        let json = r#"{"entries":{"web":[{"description":"\ud83d\uDE80","version":"1.0.0","urls":["a\/b.tgz"]}]}}"#;
        let index = Index::read(json.replace('[', "[\n\t").as_bytes()).unwrap();
        assert_eq!(index.select("web", "").unwrap().url, "a/b.tgz");
        assert_eq!(parse(&b"<html>Sign in</html>\n"[..]).err().unwrap(), "it has no entries");
    }

    #[test]
    fn control_characters_in_json_do_not_spoil_an_index() {
        let description = "it\u{e2}\u{80}\u{99}s\u{7f}";
        let release = serde_json::json!({"description": description, "version": "1.0.0", "urls": ["a"]});
        let json = serde_json::json!({"entries": {"web": [release]}}).to_string();
        assert_eq!(Index::read(json.as_bytes()).unwrap().select("web", "").unwrap().url, "a");
    }

    #[test]
    fn what_is_kept_does_not_grow_with_the_rest() {
        let release = format!("  - description: {}\n    urls: [a.tgz]\n    version: 1.0.0\n", "word ".repeat(400));
        let text = format!("entries:\n  web:\n{}", release.repeat(200));
        assert!(parse(text.as_bytes()).unwrap().size() < text.len() / 20);
    }
}
