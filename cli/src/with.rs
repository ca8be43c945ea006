//! Passing optional flags to builders.

/// Applies a builder's method for each value that a flag was given.
pub trait With: Sized {
    fn with<T>(self, given: impl IntoIterator<Item = T>, set: impl FnMut(Self, T) -> Self) -> Self {
        given.into_iter().fold(self, set)
    }
}

impl<Builder> With for Builder {}
