use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rstest::rstest;
use serde_json::{Value, json};

use super::*;

#[rstest]
#[case::octal("0755", json!(493))]
#[case::not_octal("0089", json!(89))]
#[case::hexadecimal("-0xff", json!(-255))]
#[case::separators("2_048", json!(2048))]
#[case::whole_float("3.0", json!(3))]
#[case::version("1.20", json!(1.2))]
#[case::short_hash("77e9999", json!("77e9999"))]
#[case::two_signs("0x-1", json!("0x-1"))]
#[case::infinity_in_words("-inf", json!("-inf"))]
#[case::norway("NO", json!(false))]
#[case::quoted("'off'", json!("off"))]
#[case::date("2024-02-29", json!("2024-02-29"))]
#[case::tagged("!!str 007", json!("007"))]
#[case::escaped_apostrophes(r#""é it\'s \'x\'""#, json!("é it's 'x'"))]
#[case::dash("[cat, -]", json!(["cat", "-"]))]
#[case::block_at_the_end("|\n  last", json!("last\n"))]
#[case::keys("{on: 1, 010: 2, 2.50: 3}", json!({"true": 1, "8": 2, "2.5": 3}))]
#[case::merge("{a: 0, <<: [{a: 1}, {a: 2, b: 2, c: 2}], c: 3}", json!({"a": 1, "b": 2, "c": 3}))]
#[case::alias("[&x {a: 1}, *x]", json!([{"a": 1}, {"a": 1}]))]
fn values_mean_what_they_mean_to_kubectl(#[case] text: &str, #[case] expected: Value) {
    assert_eq!(parse(&format!("key: {text}")).unwrap()["key"], expected);
}

#[rstest]
#[case::plain("a: 1\n---\nb: 2\n", [1, 3])]
#[case::empty_documents("---\n# note\n---\na: 1\n--- # note\nnull\n---\nb: 2\n---", [4, 8])]
#[case::windows("\u{feff}a: 1\r\n\u{feff}---\r\nb: 2\r\n", [1, 3])]
#[case::directives("%YAML 1.1\n---\na: 1\n...\n%YAML 1.1\n---\nb: 2\n", [3, 7])]
#[case::json("{\"a\": 1}\n\n{\n\t\"b\": 2\n}", [1, 3])]
fn streams_give_their_documents_with_lines(#[case] text: &str, #[case] lines: [usize; 2]) {
    let found: Vec<_> = documents(text).unwrap().into_iter().map(|document| (document.value, document.line)).collect();
    assert_eq!(found, [(json!({"a": 1}), lines[0]), (json!({"b": 2}), lines[1])]);
}

#[test]
fn strict_booleans_leave_other_words_alone() {
    let document = documents_with_strict_booleans("on: [yes, N, True, false]").unwrap().remove(0);
    assert_eq!(document.value, json!({"on": ["yes", "N", true, false]}));
}

#[test]
fn json_may_spell_a_character_as_a_surrogate_pair() {
    assert_eq!(parse("---\n{\"a\": \"\\ud83e\\udd80\"}").unwrap(), json!({"a": "🦀"}));
}

#[rstest]
#[case::indentation("---\na:\n  b: hunter2\n c: 1\n", 4, "expected key")]
#[case::tab("a:\n\tb: hunter2\n", 2, "tab")]
#[case::open_quote("a: 1\nb: \"hunter2\nc: 1\n", 4, "begins on line 2")]
#[case::control("a: 1\n---\nb: hunter2\u{7}\n", 3, "control")]
#[case::alias("a: 1\nb: *hunter2\n", 2, "no anchor")]
#[case::alias_of_another_document("a: &x 1\n---\nb: *x\n", 3, "no anchor")]
#[case::template("a: {{ hunter2 }}\n", 1, "template")]
#[case::tag("a: !!int hunter2\n", 1, "tag")]
#[case::infinity("a: .inf\n", 1, "quotes")]
#[case::conflict("a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> topic\n", 2, "conflict")]
#[case::pointer("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", 1, "git-lfs")]
#[case::parser_panic("a: [!x, 2]\n", 1, "malformed")]
fn errors_name_the_line_and_quote_nothing(#[case] text: &str, #[case] line: usize, #[case] cause: &str) {
    let error = documents(text).unwrap_err();
    assert_eq!(error.line, Some(line), "{error}");
    assert!(error.message.contains(cause) && !error.message.contains("hunter2"), "{error}");
}

#[test]
fn keys_and_items_know_their_lines() {
    let document = documents("# note\na:\n  x/y:\n    - 1\n    - k: 2\nb: 1\n").unwrap().remove(0);
    let lines = ["", "/a/x~1y", "/a/x~1y/1/k", "/a/absent", "/b"].map(|pointer| document.line_of(pointer));
    assert_eq!(lines, [2, 3, 5, 2, 6]);
}

#[test]
fn a_repeated_key_is_reported_but_an_overridden_merge_is_not() {
    let document = documents("a:\n- k: 1\n  <<: {m: 1}\n  m: 2\n  k: 2\n").unwrap().remove(0);
    assert_eq!(document.value, json!({"a": [{"k": 2, "m": 2}]}));
    assert_eq!(
        document.repeated,
        [RepeatedKey { pointer: "/a/0/k".into(), key: "k".into(), line: 5, first_line: 2, differs: true }]
    );
}

#[test]
fn depth_is_limited_also_through_aliases() {
    let nested = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(parse(&nested(MAX_DEPTH, "")).is_ok());
    let through_alias = format!("a: &x {}\nb: {}", nested(60, ""), nested(60, "*x"));
    for text in [nested(MAX_DEPTH + 1, ""), "[".repeat(100_000), through_alias] {
        assert!(parse(&text).unwrap_err().message.contains("deeper"));
    }
}

#[test]
fn aliases_are_charged_by_nodes_and_by_bytes() {
    let doubling: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    let wide = format!("a: &x {}\nb: [{}]", "x".repeat(50_000), "*x,".repeat(2_000));
    for text in [format!("k0: &k0 1\n{doubling}"), wide] {
        assert!(parse(&text).unwrap_err().message.contains("too much data"));
    }
}

#[test]
fn the_writer_quotes_and_orders_as_go_does() {
    let value = json!({
        "a10": ["off", "0755", "22:22", "2024-02-29", "x: y", "${ get .Labels \"a\" }", 2.0, 1.5e-9],
        "a9": "one\ntwo\n",
        "_": {"<<": {}},
    });
    let expected = "_:\n  \"<<\": {}\na9: |\n  one\n  two\na10:\n- \"off\"\n- \"0755\"\n- \"22:22\"\n- \"2024-02-29\"\n\
                    - 'x: y'\n- ${ get .Labels \"a\" }\n- 2\n- 1.5e-09\n";
    assert_eq!(to_string(&value), expected);
}

fn any_text() -> impl Strategy<Value = String> {
    let pieces = vec![
        " ",
        "  ",
        "\n",
        "\r\n",
        "\t",
        "---",
        "...",
        "- ",
        ": ",
        "#",
        "'",
        "\"",
        "\\",
        "|",
        ">",
        "[",
        "]",
        "{",
        "}",
        ",",
        "&a ",
        "*a",
        "!",
        "?",
        "%",
        "<<",
        "0",
        "1.5",
        "e3",
        "_",
        "no",
        "~",
        "é",
        "🦀",
        "\u{85}",
        "\u{a0}",
        "\u{2028}",
        "\u{feff}",
        "\u{1}",
        "key",
        "some rather long words to fold the line",
    ];
    prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|pieces| pieces.concat())
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        1 => Just(Value::Null),
        1 => any::<bool>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<i32>().prop_map(|whole| Value::from(f64::from(whole) + 0.25)),
        8 => any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((any_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn what_is_written_reads_back_the_same(value in any_value()) {
        let value = json!({"key": value});
        prop_assert_eq!(parse(&to_string(&value)), Ok(value));
    }

    #[test]
    fn json_reads_as_itself(value in any_value()) {
        let text = crate::json::to_string(&json!([value])).unwrap().replace('\u{85}', "\\u0085");
        prop_assert_eq!(parse(&text), Ok(json!([value])));
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_line(text in any_text()) {
        if let Err(error) = documents(&text) {
            prop_assert!(error.line.is_some());
        }
    }

    #[test]
    fn the_way_a_file_is_saved_changes_nothing(value in any_value()) {
        let value = json!({"key": value});
        let saved = format!("\u{feff}---\n{}", to_string(&value)).replace('\n', "\r\n");
        let bytes: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        prop_assert_eq!(parse(&crate::text::decode(&bytes).unwrap()), Ok(value));
    }
}
