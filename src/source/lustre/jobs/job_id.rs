//! Converts a raw job id from `job_stats`, which can contain arbitrary bytes, to a printable UTF-8 label value.

use std::fmt::Write;

use crate::util::format::is_control_character;

/// The maximum length of a raw job id in bytes. Lustre truncates an id to 31 bytes, and escapes one byte as up to 4.
const MAX_PRINTED_ID_BYTES: usize = 128;
/// The `jobid` label value for an empty job id.
const EMPTY_ID_LABEL: &str = "(none)";

/// Returns the label value for `printed_id`. Backslashes, control characters and invalid UTF-8 are escaped as `\xHH`,
/// so distinct ids map to distinct values. A leading `(` is also escaped, which reserves `(none)` and `(other)`.
pub fn escape_job_id(printed_id: &[u8]) -> String {
    let id = unquote_job_id(&printed_id[..printed_id.len().min(MAX_PRINTED_ID_BYTES)]);
    let mut label = String::with_capacity(id.len());
    for chunk in id.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '\\' || is_control_character(character) || (character == '(' && label.is_empty()) {
                push_hex_escapes(&mut label, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                label.push(character);
            }
        }
        push_hex_escapes(&mut label, chunk.invalid());
    }
    if label.is_empty() { EMPTY_ID_LABEL.into() } else { label }
}

fn push_hex_escapes(label: &mut String, bytes: &[u8]) {
    for byte in bytes {
        _ = write!(label, "\\x{byte:02x}");
    }
}

/// Decodes the form `"..."` with `\xHH` escapes, which Lustre uses from 2.15.2 for ids with special characters.
fn unquote_job_id(printed_id: &[u8]) -> Vec<u8> {
    let [b'"', quoted @ .., b'"'] = printed_id else { return printed_id.into() };
    let mut id = Vec::new();
    let mut remaining = quoted;
    while let [first_byte, tail @ ..] = remaining {
        if let Some(byte) = parse_hex_escape(remaining) {
            id.push(byte);
            remaining = &remaining[br"\xHH".len()..];
        } else {
            id.push(*first_byte);
            remaining = tail;
        }
    }
    id
}

/// Returns the byte that `text` encodes if it starts with `\xHH`.
fn parse_hex_escape(text: &[u8]) -> Option<u8> {
    let digits = text.strip_prefix(br"\x")?.get(..2)?;
    u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[test]
    fn special_bytes_and_reserved_names_are_escaped() {
        for (printed_id, expected_label) in [
            (&b"dd.1000"[..], "dd.1000"),
            (b"", "(none)"),
            (b"(none)", r"\x28none)"),
            (b"a(b)", "a(b)"),
            (b"a\\b\x1b\xff", r"a\x5cb\x1b\xff"),
            (br#""a\x20b\xzz""#, r"a b\x5cxzz"),
        ] {
            assert_eq!(escape_job_id(printed_id), expected_label);
        }
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn label_of_any_quoted_id_is_printable_and_reversible(id in prop::collection::vec(any::<u8>(), 1..32)) {
            let mut escaped_id = String::new();
            push_hex_escapes(&mut escaped_id, &id);
            let label = escape_job_id(format!("\"{escaped_id}\"").as_bytes());
            prop_assert!(!label.contains(is_control_character) && !label.starts_with('('));
            prop_assert_eq!(unquote_job_id(format!("\"{label}\"").as_bytes()), id);
        }
    }
}
