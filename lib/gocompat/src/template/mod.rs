//! `${ }` templates: Go's template language with the Sprig functions.
//!
//! They run inside the controller, so they reach no file, environment or network, and have a budget. The parser is a
//! library's. Evaluation is ours, for the budget, for Go's numbers and for maps that `set` can change.

mod budget;
mod evaluator;
mod format;
mod functions;
mod random;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

pub use budget::Spent;
pub use random::{FUNCTIONS as RANDOM_FUNCTIONS, Seed, Seeds};

use crate::{Error, Result};

const DELIMITERS: [&str; 2] = ["${", "}"];

/// What went wrong, without the place.
type Outcome<T> = Result<T, String>;

/// Renders a template. A missing key is an error, and every number of the context is a float, as in Fleet.
pub fn render(source: &str, context: &serde_json::Value) -> Result<String> {
    let seed = rand::random();
    render_after(source, context, &|_| seed, &mut Spent::default())
}

/// As [`render`], with random values from `seeds`, and with what is left of a budget that several templates share.
pub fn render_after(source: &str, context: &serde_json::Value, seeds: Seeds<'_>, spent: &mut Spent) -> Result<String> {
    if !source.contains("${") {
        return Ok(source.to_owned());
    }
    on_deep_stack(|| evaluator::run(&syntax::parse(source, DELIMITERS)?, context, seeds, spent))
}

/// As [`render`], for a template with Go's own delimiters, `{{ }}`.
pub fn render_with_double_braces(source: &str, context: &serde_json::Value) -> Result<String> {
    let seed = rand::random();
    on_deep_stack(|| evaluator::run(&syntax::parse(source, ["{{", "}}"])?, context, &|_| seed, &mut Spent::default()))
}

/// Finds bad syntax and unknown functions, without running the template.
pub fn check(source: &str) -> Result<()> {
    if source.contains("${") { on_deep_stack(|| syntax::parse(source, DELIMITERS).map(drop)) } else { Ok(()) }
}

/// Parser and evaluator recurse within limits that this stack holds, whatever the caller's is.
fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let thread = std::thread::Builder::new().name("template".into()).stack_size(64 << 20);
    std::thread::scope(|scope| match thread.spawn_scoped(scope, work) {
        Ok(running) => running.join().unwrap_or_else(|_| Err(Error::new("the template is malformed"))),
        Err(error) => Err(Error::new(format!("failed to start a thread for the template: {error}"))),
    })
}
