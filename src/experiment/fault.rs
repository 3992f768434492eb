//! A mistake in a plan file.

use toml::Spanned;

/// What is wrong, and at which byte of the file.
pub(super) struct Fault(pub usize, pub String);

pub(super) fn fault<T>(at: &Spanned<T>, message: impl Into<String>) -> Fault {
    Fault(at.span().start, message.into())
}
