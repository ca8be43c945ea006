//! What can be known about a template without rendering it.

use super::lexer::{self, Token, text_at};
use super::rewrite::{self, BUILTIN};
use super::{engine::ENGINE, lookups, render::is_wrapped};
use crate::Mistake;
use crate::node::{Kind, Node, has_template};
use crate::place::Place;
use crate::source::Inputs;
use crate::words::unquote;

/// Long chains of operators would overflow the stack of a recursive compiler.
const MOST_TOKENS: usize = 2_000;

/// Checks the syntax, filters, tests and lookups of every template under `node`.
pub(crate) fn templates(node: &Node, _inputs: &Inputs) -> Result<(), Mistake> {
    let mut texts = node.texts().into_iter().filter(|(text, _)| has_template(text));
    texts.try_for_each(|(text, at)| template(text).map_err(|mistake| mistake.at(at)))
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
    names(text).map_err(|mistake| mistake.at(&node.at))?;
    let Err(error) = ENGINE.env.compile_expression_owned(rewrite::prepare(text, false, true))
    else {
        return Ok(());
    };
    let fix = if text.contains("{{") {
        "a condition is already Jinja: remove the {{ }}"
    } else if lexer::tokens(text).any(|token| token.text == "=") {
        "compare with `==`"
    } else {
        "check its quotes, brackets and operators"
    };
    Err(syntax(&error).at(&node.at).fix(fix))
}

/// Checks the `NAME` of `with_NAME`.
pub(crate) fn lookup(name: &str, at: &Place, _inputs: &Inputs) -> Result<(), Mistake> {
    lookups::check(name).map_err(|mistake| mistake.at(at))
}

fn template(text: &str) -> Result<(), Mistake> {
    lexer::code_in(text).into_iter().try_for_each(|code| names(&text[code.range]))?;
    let compiled = ENGINE.env.template_from_str(text).map(drop);
    // A backslash that is no escape in Jinja is fine once it has been doubled.
    compiled.or_else(|error| match error.kind() {
        minijinja::ErrorKind::BadEscape => Ok(()),
        _ => Err(syntax(&error).fix(
            "check its braces and quotes; text that is not Jinja goes in {% raw %}...{% endraw %}",
        )),
    })
}

fn syntax(error: &minijinja::Error) -> Mistake {
    Mistake::new(format!("this is not valid Jinja: {}", error.detail().unwrap_or("bad syntax")))
}

fn names(code: &str) -> Result<(), Mistake> {
    let code = &rewrite::prepare(code, false, false);
    let tokens: Vec<Token> = lexer::tokens(code).collect();
    if tokens.len() > MOST_TOKENS {
        let problem = format!("this expression has more than {MOST_TOKENS} parts");
        return Err(Mistake::new(problem).fix("move some of it into variables"));
    }
    for (index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_atom()) {
        let dotted = || {
            code[token.start..].split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).next()
        };
        let string_argument = |position: usize| {
            let argument = lexer::arguments(&tokens, index + 1).into_iter().nth(position)?;
            let first = tokens[argument.start];
            (argument.len() == 1 && first.is_string()).then(|| unquote(first.text))
        };
        let before = index.checked_sub(1).map_or("", |at| tokens[at].text);
        if before == "|" {
            dotted().map_or(Ok(()), filter)?;
            match token.text {
                "map" => string_argument(0).map_or(Ok(()), filter)?,
                "select" | "reject" => string_argument(0).map_or(Ok(()), test)?,
                "selectattr" | "rejectattr" => string_argument(1).map_or(Ok(()), test)?,
                _ => {}
            }
        } else if lexer::is_test(&tokens, index) {
            dotted().map_or(Ok(()), test)?;
        } else if matches!(token.text, "lookup" | "query" | "q") && before != "." {
            string_argument(0).map_or(Ok(()), lookups::check)?;
        }
    }
    Ok(())
}

fn filter(name: &str) -> Result<(), Mistake> {
    let name = name.strip_prefix(BUILTIN).unwrap_or(name);
    if ENGINE.filters.contains(&name) {
        return Ok(());
    }
    let mistake = Mistake::new(format!("the filter `{name}` is unknown or not supported"));
    Err(if ENGINE.tests.contains(&name) {
        mistake.fix(format!("it is a test: write `is {name}`"))
    } else {
        mistake.fix(SEE_THE_LIST).suggest(name, ENGINE.filters.iter().copied())
    })
}

fn test(name: &str) -> Result<(), Mistake> {
    let name = name.strip_prefix(BUILTIN).unwrap_or(name);
    if ENGINE.tests.contains(&name) {
        return Ok(());
    }
    let mistake = Mistake::new(format!("the test `{name}` is unknown or not supported"));
    Err(mistake.fix(SEE_THE_LIST).suggest(name, ENGINE.tests.iter().copied()))
}

const SEE_THE_LIST: &str = "docs/playbooks.md lists the ones that hostq has";

/// Whether the text reads a field of `variable`, as it would of a registered result.
pub(crate) fn reads_field(text: &str, variable: &str) -> bool {
    let mut codes: Vec<&str> = lexer::code_in(text).into_iter().map(|c| &text[c.range]).collect();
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
