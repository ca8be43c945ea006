//! What can be known about a template without rendering it.

use std::sync::Arc;

use minijinja::Error;

use super::borrowed::PluginKind;
use super::render::is_wrapped;
use super::syntax::lexer::{self, Token, text_at};
use super::syntax::{self, Syntax};
use super::{limits, value::describe};
use crate::Mistake;
use crate::node::{Kind, Node};
use crate::place::{Place, Source};
use crate::source::Inputs;
use crate::words::unquote;

/// Checks the syntax of every template under `node`. The filters, tests and lookups that are not
/// built in are left for `Ansible::verify`.
pub(crate) fn templates(node: &Node, inputs: &Inputs) -> Result<(), Mistake> {
    let fix =
        "check its braces and quotes; text that is not Jinja goes in {% raw %}...{% endraw %}";
    let mut texts = node.texts().into_iter().filter(|(text, _)| syntax::is_template(text));
    texts.try_for_each(|(text, at)| {
        template(text, Syntax::inline(), at, inputs)
            .map_err(|error| at.mistake(describe(&error)).fix(fix))
    })
}

/// Checks a bare expression, as `when` takes.
pub(crate) fn condition(node: &Node, inputs: &Inputs) -> Result<(), Mistake> {
    let text = match &node.kind {
        Kind::Fixed(value) if value.kind() == minijinja::value::ValueKind::Bool => return Ok(()),
        Kind::Text { text, .. } if is_wrapped(text) => return templates(node, inputs),
        Kind::Text { text, .. } => text,
        Kind::Map(_) => {
            let mistake = node.expected("a condition", "an expression");
            return Err(mistake.fix("put quotes around a condition that contains `: `"));
        }
        _ => return Err(node.expected("a condition", "an expression").fix("write true or false")),
    };
    limits::reset();
    let Err(error) = syntax::expression(text) else {
        mention_plugins(text, &node.at, inputs);
        return Ok(());
    };
    let fix = if text.contains("{{") {
        "a condition is already Jinja: remove the {{ }}"
    } else if lexer::tokens(text).any(|token| token.text == "=") {
        "compare with `==`"
    } else {
        "check its quotes, brackets and operators"
    };
    Err(node.at.mistake(describe(&error)).fix(fix))
}

/// Checks the `NAME` of `with_NAME`.
pub(crate) fn lookup(name: &str, at: &Place, inputs: &Inputs) -> Result<(), Mistake> {
    inputs.ansible.mention(PluginKind::Lookup, name, at);
    Ok(())
}

/// Leaves the plugins that a template file names for `Ansible::verify`. Its syntax is not checked,
/// since the task that renders it may set other delimiters.
pub(crate) fn template_file(source: &Arc<Source>, inputs: &Inputs) {
    let _ = template(&source.text, Syntax::default(), &Place::line_of(source, 1), inputs);
}

fn template(text: &str, mut syntax: Syntax, at: &Place, inputs: &Inputs) -> Result<(), Error> {
    limits::reset();
    let body = syntax.read_header(text)?;
    syntax::template(body, &syntax)?;
    lexer::code_in(body, &syntax)
        .into_iter()
        .for_each(|code| mention_plugins(&body[code.range], at, inputs));
    Ok(())
}

fn mention_plugins(code: &str, at: &Place, inputs: &Inputs) {
    let tokens: Vec<Token> = lexer::tokens(code).collect();
    let mention = |kind, name: Option<&str>| {
        name.into_iter().for_each(|name| inputs.ansible.mention(kind, name, at))
    };
    for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_atom()) {
        let dotted =
            code[token.start..].split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).next();
        let string_argument = |position: usize| {
            let argument = lexer::arguments(&tokens, index + 1).into_iter().nth(position)?;
            let first = tokens[argument.start];
            (argument.len() == 1 && first.is_string()).then(|| unquote(first.text))
        };
        let before = index.checked_sub(1).map_or("", |at| tokens[at].text);
        if before == "|" {
            mention(PluginKind::Filter, dotted);
            match token.text {
                "map" => mention(PluginKind::Filter, string_argument(0)),
                "select" | "reject" => mention(PluginKind::Test, string_argument(0)),
                "selectattr" | "rejectattr" => mention(PluginKind::Test, string_argument(1)),
                _ => {}
            }
        } else if lexer::is_test(&tokens, index) {
            mention(PluginKind::Test, dotted);
        } else if matches!(token.text, "lookup" | "query" | "q") && before != "." {
            mention(PluginKind::Lookup, string_argument(0));
        }
    }
}

/// Whether the text reads a field of `variable`, as it would of a registered result.
pub(crate) fn reads_field(text: &str, variable: &str) -> bool {
    let mut codes: Vec<&str> =
        lexer::code_in(text, &Syntax::default()).into_iter().map(|c| &text[c.range]).collect();
    if codes.is_empty() && !text.contains('/') {
        codes.push(text);
    }
    codes.into_iter().any(|code| {
        let tokens: Vec<Token> = lexer::tokens(code).collect();
        (0..tokens.len()).any(|at| {
            tokens[at].text == variable
                && match text_at(&tokens, at + 1) {
                    "." => text_at(&tokens, at + 3) != "(",
                    "[" => tokens.get(at + 2).is_some_and(Token::is_string),
                    _ => false,
                }
        })
    })
}
