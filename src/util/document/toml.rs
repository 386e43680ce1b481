//! Parses a TOML document into a table. Checks `MAX_DEPTH` first, to prevent a stack overflow in the recursive parser.

use config::{FileFormat, Format, Map, Value};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::{DocumentError, MAX_DEPTH, create_depth_error};

/// Parses `text`. A syntax error omits the parser's excerpt of `text`, which can be a command line with a password.
pub fn parse_toml(text: &str) -> Result<Map<String, Value>, DocumentError> {
    check_toml_depth(text)?;
    FileFormat::Toml.parse(None, text).map_err(|error| {
        let message = error.to_string();
        let lines: Vec<_> = message.lines().filter(|line| !is_source_excerpt(line)).collect();
        DocumentError::new(lines.join(": "))
    })
}

/// Returns whether a line of a syntax error has the form `12 | SOURCE`, with an optional line number.
fn is_source_excerpt(line: &str) -> bool {
    line.trim_start_matches(|character: char| character.is_ascii_digit() || character == ' ').starts_with('|')
}

/// Returns an error if the depth of a header or assignment in `text` exceeds `MAX_DEPTH`. Each open bracket and each
/// dot of a key adds one level.
///
/// The `toml` crate limits brackets and dots separately, to 80 each, which together allow 6,400 levels.
fn check_toml_depth(text: &str) -> Result<(), DocumentError> {
    // A stack with the value of `depth` after each unclosed bracket.
    let mut bracket_depths = Vec::new();
    let mut depth = 0;
    for token in Source::new(text).lex() {
        match token.kind() {
            TokenKind::Dot => depth += 1,
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => {
                depth += 1;
                bracket_depths.push(depth);
            }
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => _ = bracket_depths.pop(),
            TokenKind::Comma => depth = bracket_depths.last().copied().unwrap_or(0),
            TokenKind::Newline if bracket_depths.is_empty() => depth = 0,
            _ => {}
        }
        if depth > MAX_DEPTH {
            let preceding_bytes = &text.as_bytes()[..token.span().start()];
            return Err(create_depth_error(1 + memchr::memchr_iter(b'\n', preceding_bytes).count()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[test]
    fn toml_punctuation_in_strings_comments_and_siblings_adds_no_depth() {
        let punctuation = "[{.".repeat(50);
        let text = format!("a = '{punctuation}' # {punctuation}\nb = [{}]\n", "{c.d = [1.5]},\n".repeat(50));
        assert_eq!(check_toml_depth(&(text + &"[[e.f]]\ng.h = 1\n".repeat(50))), Ok(()));
    }

    #[test]
    fn toml_syntax_error_has_line_number_and_no_source_text() {
        let message = parse_toml("a = 1\ncommand = ['secret]").unwrap_err().to_string();
        assert!(
            message.contains("line 2") && !message.contains("secret"),
            "expected \"line 2\" and no \"secret\" in the error, got {message:?}"
        );
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn toml_depth_is_sum_of_brackets_and_dots(dot_counts in proptest::collection::vec(0..6usize, 0..8)) {
            let mut value = "1".to_owned();
            for &dot_count in &dot_counts {
                value = format!("{{x = 0, {}k = {value}}}", "k.".repeat(dot_count));
            }
            let depth = dot_counts.len() + dot_counts.iter().sum::<usize>();
            let expected = if depth > MAX_DEPTH { Err(create_depth_error(2)) } else { Ok(()) };
            prop_assert_eq!(check_toml_depth(&format!("[a.b]\nk = {value}")), expected);
        }
    }
}
