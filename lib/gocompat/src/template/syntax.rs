//! Parses a template, and makes the checks that Go's parser makes and the library's does not.

use std::collections::HashMap;

use gotmpl::TemplateError;
use gotmpl::parse::{Expr, ListNode, Node, Parser, PipeNode};

use super::functions;
use crate::{Error, Result};

/// The parser recurses once for each `else if` of a chain.
pub(super) const MAX_ELSE: usize = 2000;

pub(super) struct Template {
    pub body: ListNode,
    pub definitions: HashMap<String, ListNode>,
}

pub(super) fn parse(source: &str, [left, right]: [&str; 2]) -> Result<Template> {
    if source.matches("else").count() > MAX_ELSE {
        return Err(Error::new(format!("the template has more than {MAX_ELSE} `else` branches")));
    }
    // The parser accepts an unclosed `if`, and stops at a stray `end`. Either way this is then not its last node.
    let guarded = format!("{source}{left} . {right}");
    let (mut body, defined) = Parser::new(&guarded, left, right).and_then(Parser::parse).map_err(explain)?;
    match body.nodes.pop() {
        Some(Node::Action(last)) if last.pos.offset >= source.len() => {}
        _ => {
            let message = format!("each `if`, `range`, `with` and `define` needs exactly one `{left} end {right}`");
            return Err(Error::new(message));
        }
    }
    for list in defined.iter().map(|definition| &definition.body).chain([&body]) {
        Scope { variables: vec!["$"], in_range: false }.list(list)?;
    }
    let definitions = defined.into_iter().map(|definition| (definition.name.to_string(), definition.body)).collect();
    Ok(Template { body, definitions })
}

fn explain(error: TemplateError) -> Error {
    let (TemplateError::Parse { line, message, .. } | TemplateError::Lex { line, message, .. }) = error else {
        return Error::new("the template is malformed");
    };
    let hint = if message.contains('-') { "; read a key with a dash as in `index .ClusterLabels \"a-b\"`" } else { "" };
    let message: String = message.chars().take(100).collect();
    Error { line: (line > 0).then_some(line), message: format!("the template is malformed: {message}{hint}") }
}

/// Unknown functions and variables are errors even in a branch that is not taken.
struct Scope<'a> {
    variables: Vec<&'a str>,
    in_range: bool,
}

impl<'a> Scope<'a> {
    fn list(&mut self, list: &'a ListNode) -> Result<()> {
        list.nodes.iter().try_for_each(|node| self.node(node))
    }

    fn node(&mut self, node: &'a Node) -> Result<()> {
        match node {
            Node::List(list) => self.list(list),
            Node::Action(action) => self.pipe(&action.pipe),
            Node::Template(call) => call.pipe.iter().try_for_each(|pipe| self.pipe(pipe)),
            Node::If(branch) | Node::With(branch) | Node::Range(branch) => {
                let outer = self.variables.len();
                let in_range = self.in_range;
                self.pipe(&branch.pipe)?;
                self.in_range |= matches!(node, Node::Range(_));
                self.list(&branch.body)?;
                self.in_range = in_range;
                branch.else_body.iter().try_for_each(|list| self.list(list))?;
                self.variables.truncate(outer);
                Ok(())
            }
            Node::Break(at) | Node::Continue(at) if !self.in_range => {
                Err(Error::at(at.line, "`break` and `continue` belong inside a `range`"))
            }
            _ => Ok(()),
        }
    }

    fn pipe(&mut self, pipe: &'a PipeNode) -> Result<()> {
        pipe.commands.iter().flat_map(|command| &command.args).try_for_each(|argument| self.expression(argument))?;
        for name in &pipe.decl {
            if !self.variables.contains(&name.as_str()) {
                self.variables.push(name);
            }
        }
        /// Variables are found by searching.
        const MAX_VARIABLES: usize = 1000;
        if self.variables.len() > MAX_VARIABLES {
            return Err(Error::at(pipe.pos.line, format!("the template has more than {MAX_VARIABLES} variables")));
        }
        Ok(())
    }

    fn expression(&mut self, expression: &'a Expr) -> Result<()> {
        match expression {
            Expr::Pipe(_, pipe) => self.pipe(pipe),
            Expr::Chain(_, inner, _) => self.expression(inner),
            Expr::Identifier(at, name) => functions::find(name).map(drop).map_err(|cause| Error::at(at.line, cause)),
            Expr::Variable(at, name, _) if !self.variables.contains(&name.as_str()) => {
                Err(Error::at(at.line, format!("undefined variable {name:?}")))
            }
            _ => Ok(()),
        }
    }
}
