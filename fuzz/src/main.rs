//! One libFuzzer program for all targets; `FUZZ_TARGET` chooses. `fuzz/run` builds it and makes its first inputs.
//!
//! Any input may be refused. A panic, a hang, too much memory or a broken round trip is a finding.

#![no_main]

mod charts;
mod folder;
mod stored;
mod text;

// The agent is no library, so its record format is compiled in by path.
#[expect(dead_code)]
#[path = "../../agent/src/object.rs"]
mod object;
#[allow(dead_code, unused_imports)]
mod release;

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("yaml") => text::yaml,
    Ok("template") => text::template,
    Ok("folder") => folder::run,
    Ok("charts") => charts::run,
    Ok("stored") => stored::run,
    _ => panic!("set FUZZ_TARGET to yaml, template, folder, charts or stored"),
});

/// libFuzzer aborts at any panic, but those of the YAML parser are known and caught. One that escapes still aborts.
fn tolerate_caught_panics() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("libyaml-safer")) {
            abort(panic);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: tolerate_caught_panics(), |input: &[u8]| TARGET(input));
