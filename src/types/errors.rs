//! Errors in format strings, and the ways in which two types may differ.

use crate::diagnostic::errors;

errors! {
    pub enum FormatStringError: Refused {
        Unopened => ("this format string has a `}}` with no `{{`; write `}}}}` for the character");
        Unclosed => ("this format string has a `{{` with no `}}`; write `{{{{` for the character");
        BadPlaceholder { inside: String } => ("`{{{inside}}}` is not a valid format");
    }
}

errors! {
    /// Where a type from Rust first differs from the one expected. A `path` names a field, as in `body.mass`.
    pub enum TypeDifference: Refused {
        Whole { expected: String, found: String } => ("expected `{expected}`, found `{found}`");
        FieldType { path: String, expected: String, found: String } =>
            ("the field `{path}` is `{found}`, and must be `{expected}`");
        FieldName { path: String, expected: String, found: String } =>
            ("expected the field `{path}` of `{expected}`, found `{found}`");
        ExtraField { path: String, expected: String } => ("`{expected}` has no field `{path}`");
        MissingField { path: String, expected: String } => ("the field `{path}` of `{expected}` is missing");
    }
}

errors! {
    pub enum BadTag: Fault {
        Unknown { ty: String, tag: u64, count: usize } =>
            ("the tag {tag} is no variant of `{ty}`, which has {}", crate::diagnostic::counted(*count, "variant"));
    }
}
