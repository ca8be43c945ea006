//! The globs that leave things out of a folder's copy, in the manner of rsync's `--exclude`.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};

use crate::text::quoted;

/// Compiled globs. Each matches the end of a path, or the whole of it if it begins with `/`. One
/// that ends in `/` matches only folders. `*` stops at a `/`, and `**` does not.
#[derive(Default)]
pub struct Excludes {
    of_anything: GlobSet,
    of_folders: GlobSet,
}

impl Excludes {
    /// The error is a message for the user.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        if patterns.is_empty() {
            return Ok(Self::default());
        }
        let (mut of_anything, mut of_folders) = (Vec::new(), Vec::new());
        for pattern in patterns {
            let bare = pattern.trim_end_matches('/');
            let whole = bare.strip_prefix('/').map_or_else(|| format!("**/{bare}"), String::from);
            let glob =
                GlobBuilder::new(&whole).literal_separator(true).build().map_err(|error| {
                    format!("{} is not a usable pattern: {}", quoted(pattern), error.kind())
                })?;
            if pattern.ends_with('/') { &mut of_folders } else { &mut of_anything }.push(glob);
        }
        let compile = |globs| {
            GlobSet::new(globs).map_err(|_| "the patterns to exclude are too large".to_owned())
        };
        Ok(Self { of_anything: compile(of_anything)?, of_folders: compile(of_folders)? })
    }

    /// Whether this path under the destination is left out.
    pub fn cover(&self, path: &Path, is_folder: bool) -> bool {
        self.of_anything.is_match(path) || (is_folder && self.of_folders.is_match(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_rsyncs_do() {
        let excludes =
            Excludes::new(&["*.o", "/top", "cache/", "a/*.c"].map(String::from)).unwrap();
        let covers = |path, is_folder| excludes.cover(Path::new(path), is_folder);
        assert!(covers("x.o", false) && covers("d/x.o", false) && !covers("x.oo", false));
        assert!(covers("top", false) && !covers("d/top", false));
        assert!(covers("d/cache", true) && !covers("d/cache", false));
        assert!(covers("d/a/x.c", false) && !covers("a/b/x.c", false));
        assert!(Excludes::new(&["[".into()]).is_err());
    }
}
