//! The delimiters and the white space rules of a template, and the `#jinja2:` line that sets them.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, Value};

use super::prepare::unescape;
use crate::template::value::{boolean, invalid};
use crate::words::unquote;

pub(super) const HEADER: &str = "#jinja2:";

#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::template) struct Syntax {
    pub block: [String; 2],
    pub variable: [String; 2],
    pub comment: [String; 2],
    pub newline: String,
    /// In YAML, a backslash in a string inside `{{ }}` stands for itself.
    pub literal_backslashes: bool,
    line_statement: Option<String>,
    line_comment: Option<String>,
    trim_blocks: bool,
    lstrip_blocks: bool,
    keep_trailing_newline: bool,
}

impl Default for Syntax {
    fn default() -> Self {
        Self {
            block: ["{%".into(), "%}".into()],
            variable: ["{{".into(), "}}".into()],
            comment: ["{#".into(), "#}".into()],
            newline: "\n".into(),
            literal_backslashes: false,
            line_statement: None,
            line_comment: None,
            trim_blocks: true,
            lstrip_blocks: false,
            keep_trailing_newline: false,
        }
    }
}

impl Syntax {
    /// The syntax of a template that is written in YAML.
    pub fn inline() -> Self {
        Self { literal_backslashes: true, ..Self::default() }
    }

    pub fn set(&mut self, option: &str, value: &Value) -> Result<(), Error> {
        let text = || {
            let text = value.as_str().filter(|text| !text.is_empty()).map(String::from);
            text.ok_or_else(|| invalid(format!("`{option}` must be text, and not empty")))
        };
        let prefix = || if value.is_none() { Ok(None) } else { text().map(Some) };
        let flag =
            || boolean(value).ok_or_else(|| invalid(format!("`{option}` must be true or false")));
        match option {
            "block_start_string" => self.block[0] = text()?,
            "block_end_string" => self.block[1] = text()?,
            "variable_start_string" => self.variable[0] = text()?,
            "variable_end_string" => self.variable[1] = text()?,
            "comment_start_string" => self.comment[0] = text()?,
            "comment_end_string" => self.comment[1] = text()?,
            "line_statement_prefix" => self.line_statement = prefix()?,
            "line_comment_prefix" => self.line_comment = prefix()?,
            "trim_blocks" => self.trim_blocks = flag()?,
            "lstrip_blocks" => self.lstrip_blocks = flag()?,
            "keep_trailing_newline" => self.keep_trailing_newline = flag()?,
            "newline_sequence" => {
                self.newline = text()?.replace(r"\n", "\n").replace(r"\r", "\r");
                if !matches!(self.newline.as_str(), "\n" | "\r" | "\r\n") {
                    return Err(invalid(r"`newline_sequence` must be \n, \r or \r\n"));
                }
            }
            _ => return Err(invalid(format!("a template has no option `{option}`"))),
        }
        Ok(())
    }

    /// Whether the text has anything to render. If not, even its line ends stay as they are.
    pub fn applies_to(&self, text: &str) -> bool {
        let delimiters = [&self.block, &self.variable, &self.comment];
        text.starts_with(HEADER) || delimiters.iter().any(|[opener, _]| text.contains(opener))
    }

    /// Takes the options from a first line of `#jinja2:`, and returns the rest of the text.
    pub fn read_header<'a>(&mut self, text: &'a str) -> Result<&'a str, Error> {
        let Some(rest) = text.strip_prefix(HEADER) else { return Ok(text) };
        let wrong = |problem: &str| invalid(format!("the `{HEADER}` line {problem}"));
        let (line, rest) = rest.split_once('\n').ok_or_else(|| wrong("must end with a newline"))?;
        for pair in line.split(',') {
            let (option, literal) =
                pair.split_once(':').ok_or_else(|| wrong("takes `name: value` pairs"))?;
            let value = match literal.trim() {
                "True" => true.into(),
                "False" => false.into(),
                "None" => Value::from(()),
                quoted if unquote(quoted) != quoted => unescape(unquote(quoted))?.into(),
                other => {
                    return Err(wrong(&format!("takes True, False or quoted text, not `{other}`")));
                }
            };
            self.set(option.trim(), &value)?;
        }
        Ok(rest)
    }

    pub(super) fn for_parser(&self) -> Result<SyntaxConfig, Error> {
        let mut builder = SyntaxConfig::builder();
        builder
            .block_delimiters(self.block[0].clone(), self.block[1].clone())
            .variable_delimiters(self.variable[0].clone(), self.variable[1].clone())
            .comment_delimiters(self.comment[0].clone(), self.comment[1].clone())
            .trim_blocks(self.trim_blocks)
            .lstrip_blocks(self.lstrip_blocks)
            .keep_trailing_newline(self.keep_trailing_newline);
        if let Some(prefix) = &self.line_statement {
            builder.line_statement_prefix(prefix.clone());
        }
        if let Some(prefix) = &self.line_comment {
            builder.line_comment_prefix(prefix.clone());
        }
        builder
            .build()
            .map_err(|_| invalid("blocks, variables and comments must start differently"))
    }
}
