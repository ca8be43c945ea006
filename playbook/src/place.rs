//! Places in the text that a play reads.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A decoded file, or text from the command line.
pub(crate) struct Source {
    pub path: PathBuf,
    pub text: String,
    /// It was decrypted from a vault.
    pub is_secret: bool,
}

impl Source {
    pub fn inline(name: &str, text: &str) -> Arc<Self> {
        Arc::new(Self { path: name.into(), text: text.into(), is_secret: false })
    }
}

/// A line and column, both counted from 1.
#[derive(Clone)]
pub(crate) struct Place {
    pub source: Arc<Source>,
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub fn line_of(source: &Arc<Source>, line: usize) -> Self {
        Self { source: source.clone(), line, column: 1 }
    }

    pub fn folder(&self) -> &Path {
        self.source.path.parent().unwrap_or(Path::new(""))
    }

    pub fn source_line(&self) -> &str {
        self.source.text.lines().nth(self.line.saturating_sub(1)).unwrap_or_default()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.path.display(), self.line)
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
