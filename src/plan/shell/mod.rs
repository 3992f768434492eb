//! Reading a check's shell command, to make it strict and to learn what it runs.

mod parser;
pub mod scripts;
pub mod strict;
mod syntax;

pub use self::parser::parse;
pub use self::syntax::{Parsed, ShellError, VALUE};
