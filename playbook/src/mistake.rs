//! What is wrong with an input, where, and how to put it right.

use std::fmt;

use hostq_shared::text;

use crate::place::Place;

/// A fault in a playbook, an inventory or an argument. Its `Display` shows the file, the line, the
/// source line and the fix.
#[derive(Clone, Debug, PartialEq)]
pub struct Mistake(Box<Parts>);

#[derive(Clone, Debug, PartialEq)]
struct Parts {
    problem: String,
    fix: Option<String>,
    excerpt: Option<Excerpt>,
}

#[derive(Clone, Debug, PartialEq)]
struct Excerpt {
    file: String,
    line: usize,
    column: usize,
    /// The line, unless it is a vault's.
    text: Option<String>,
}

const WIDEST_EXCERPT: usize = 160;

impl Mistake {
    pub(crate) fn new(problem: impl Into<String>) -> Self {
        Self(Box::new(Parts { problem: problem.into(), fix: None, excerpt: None }))
    }

    /// Gives the mistake a place, unless it has a more exact one already.
    pub(crate) fn at(mut self, place: &Place) -> Self {
        self.0.excerpt.get_or_insert_with(|| Excerpt {
            file: place.source.path.display().to_string(),
            line: place.line,
            column: place.column,
            text: (!place.source.is_secret).then(|| {
                place.source_line().replace('\t', " ").chars().take(WIDEST_EXCERPT).collect()
            }),
        });
        self
    }

    pub(crate) fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    /// Replaces the fix with the nearest known word, if one is near.
    pub(crate) fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match text::nearest(word, known) {
            Some(near) => self.fix(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// One line, for a task's `msg`.
    pub(crate) fn brief(&self) -> String {
        let Parts { problem, fix, excerpt } = &*self.0;
        let place = excerpt.as_ref().map(|at| format!(" ({}:{})", at.file, at.line));
        let fix = fix.as_ref().map(|fix| format!("; {fix}"));
        format!("{problem}{}{}", place.unwrap_or_default(), fix.unwrap_or_default())
    }
}

impl Place {
    pub fn mistake(&self, problem: impl Into<String>) -> Mistake {
        Mistake::new(problem).at(self)
    }
}

impl From<String> for Mistake {
    fn from(problem: String) -> Self {
        Self::new(problem)
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Parts { problem, fix, excerpt } = &*self.0;
        if let Some(at) = excerpt {
            write!(f, "{}:{}:{}: ", text::printable(&at.file), at.line, at.column)?;
        }
        write!(f, "{}", text::printable(problem))?;
        if let Some(Excerpt { line, column, text: Some(words), .. }) = excerpt {
            write!(f, "\n{line:>5} | {}", text::printable(words))?;
            if *column <= WIDEST_EXCERPT {
                write!(f, "\n      | {:>1$}", "^", column)?;
            }
        }
        fix.iter().try_for_each(|fix| write!(f, "\n  fix: {}", text::printable(fix)))
    }
}

impl std::error::Error for Mistake {}
