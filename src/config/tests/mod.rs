//! The configuration, tested from the text of a file to what it resolves to.
