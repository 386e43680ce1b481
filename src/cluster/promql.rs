//! Formats label values as PromQL literals, so that a job ID or a node name cannot change a query.

use strum::VariantArray;

use crate::regime::Regime;

/// The characters that have a special meaning in RE2.
const REGEX_METACHARACTERS: &str = r"\.+*?()|[]{}^$";

/// Returns the string literal for `text`, for a `=` matcher.
pub fn quote_string(text: &str) -> String {
    // Each escape sequence of JSON is valid in PromQL. The PromQL lexer rejects an unescaped U+FFFD.
    serde_json::Value::from(text).to_string().replace('\u{fffd}', r"\ufffd")
}

/// Returns the literal of a regular expression that matches exactly the `values`, for a `=~` matcher.
pub fn quote_alternatives<'a>(values: impl IntoIterator<Item = &'a str>) -> String {
    quote_string(&Vec::from_iter(values.into_iter().map(escape_regex)).join("|"))
}

/// Returns the literal of a regular expression that matches the regimes that satisfy `predicate`.
pub fn quote_regimes(predicate: impl Fn(Regime) -> bool) -> String {
    quote_alternatives(Regime::VARIANTS.iter().filter(|&&regime| predicate(regime)).map(<&str>::from))
}

fn escape_regex(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if REGEX_METACHARACTERS.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[test]
    fn alternatives_escape_metacharacters_and_quotes() {
        assert_eq!(quote_alternatives(["n1.example:80", r#"a|"b""#]), r#""n1\\.example:80|a\\|\"b\"""#);
        assert_eq!(quote_regimes(Regime::is_storage_saturated), r#""iops|bandwidth|metadata""#);
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn quoted_string_is_one_line_and_decodes_to_input(text in "[\"\\\\{}\\x00-\\x20a-z\u{fffd}é]*") {
            let literal = quote_string(&text);
            prop_assert!(!literal.contains(['\n', char::REPLACEMENT_CHARACTER]));
            prop_assert_eq!(serde_json::from_str::<String>(&literal).unwrap(), text);
        }
    }
}
