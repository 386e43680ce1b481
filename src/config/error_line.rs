//! Finds the line of a configuration file that an error refers to, because parsed values have no positions.

use toml_parser::Source;
use toml_parser::parser::{Event, EventKind, parse_document};

use super::merge::list_canary_names;
use crate::util::document::{DocumentError, normalize_key, parse_toml};

/// Prepends the line number of the invalid key in `text` to `error`. A syntax error already has a line number.
pub(super) fn add_line_number(error: DocumentError, text: &str) -> DocumentError {
    let Ok(table) = parse_toml(text) else { return error };
    let message = normalize_key(&error.to_string());
    let Some(offset) = find_key_offset(text, &message, &list_canary_names(table)) else { return error };
    let line_number = 1 + memchr::memchr_iter(b'\n', &text.as_bytes()[..offset]).count();
    DocumentError::new(format!("line {line_number}: {error}"))
}

/// Returns the offset of the key or table in `text` that matches the longest part of the key path at the start of
/// `message`. Of several such keys it returns the last, which is the duplicate.
fn find_key_offset(text: &str, message: &str, canary_names: &[Option<String>]) -> Option<usize> {
    let source = Source::new(text);
    // The part of `message` that follows the path of the current key, or `None` if `message` has another path.
    let mut suffix = Some(message);
    // The value of `suffix` for the current table header, and for each open array and inline table.
    let mut scope_suffixes = vec![suffix];
    let mut canaries = (1..).zip(canary_names);
    let mut shortest_suffix_length = message.len();
    let mut key_offset = None;
    for event in parse_events(source) {
        match event.kind() {
            EventKind::StdTableOpen | EventKind::ArrayTableOpen => {
                scope_suffixes.clear();
                suffix = Some(message);
                continue;
            }
            EventKind::SimpleKey => suffix = suffix.and_then(|path| strip_component(path, &decode_key(source, event))),
            EventKind::StdTableClose | EventKind::ArrayTableClose | EventKind::InlineTableOpen => {
                // In a key path, a space precedes the label of a list element. Only `canary` is a list of tables.
                if let Some(path) = suffix.filter(|path| path.starts_with(' ')) {
                    suffix = canaries.next().and_then(|(number, name)| strip_label(path, number, name.as_deref()));
                }
                scope_suffixes.push(suffix);
            }
            EventKind::ArrayOpen => {
                scope_suffixes.push(suffix);
                continue;
            }
            EventKind::Scalar | EventKind::ArrayClose | EventKind::InlineTableClose => {
                if event.kind() != EventKind::Scalar {
                    scope_suffixes.pop();
                }
                suffix = scope_suffixes.last().copied().flatten();
                continue;
            }
            _ => continue,
        }
        if let Some(path) = suffix.filter(|path| path.len() <= shortest_suffix_length) {
            shortest_suffix_length = path.len();
            key_offset = Some(event.span().start());
        }
    }
    key_offset
}

fn parse_events(source: Source) -> Vec<Event> {
    let mut events = Vec::new();
    parse_document(&Vec::from_iter(source.lex()), &mut |event| events.push(event), &mut ());
    events
}

/// Returns the key of `event` as an error message prints it.
fn decode_key(source: Source, event: Event) -> String {
    let mut key = String::new();
    if let Some(raw_key) = source.get(event) {
        raw_key.decode_key(&mut key, &mut ());
    }
    key.escape_debug().to_string()
}

/// Removes the label of a list element from the start of `path`. The label is the element's `number` or quoted `name`.
fn strip_label<'a>(path: &'a str, number: usize, name: Option<&str>) -> Option<&'a str> {
    strip_component(path, &number.to_string()).or_else(|| strip_component(path, &format!("{:?}", name?)))
}

/// Removes the leading separator and `component` from the normalized key path at the start of `path`.
fn strip_component<'a>(path: &'a str, component: &str) -> Option<&'a str> {
    const SEPARATORS: [char; 3] = ['.', ':', ' '];
    let suffix = path.trim_start_matches(SEPARATORS).strip_prefix(&normalize_key(component))?;
    suffix.starts_with(SEPARATORS).then_some(suffix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn format_error(text: &str) -> String {
        add_line_number(Config::from_toml(text).unwrap_err(), text).to_string()
    }

    #[test]
    fn error_has_line_of_invalid_key_or_table() {
        let canary = "[[canary]]\nname = 'a'\npath = '/a'\ntimeout = '1s'\n";
        for (text, expected) in [
            ("# lisen\nlisen = 1".into(), "line 2: lisen: "),
            ("\u{feff}\r\n[Lustre]\r\nMax-Targets = 'x'\r\njob_stats = true".into(), "line 3: lustre.max_targets: "),
            ("jobs.top = 1\nlustre.top = 1\nlustre.job_stats = true".into(), "line 2: lustre.top: "),
            ("listen = ':1'\nLISTEN = ':2'".into(), "line 2: listen: duplicate"),
            ("[limits.'a:/b.c']\niops = 0\n[limits.a]\niops = 1".into(), "line 2: limits.a:/b.c.iops: "),
            ("[incidents]\nmax_size = 0\nenabled = true".into(), "line 2: incidents.max_size: "),
            ("\naudit = {profile = 'x'}\njobs.top = 1".into(), "line 2: audit.profile: "),
            (format!("[[canary]]\nname = 'B-1'\ntimeout = 1\n{canary}"), "line 3: canary \"B-1\": timeout: "),
            (format!("{canary}[[canary]]\npath = '/b'"), "line 5: canary 2: name: missing"),
            (format!("[[canary]]\nname = 'b'\n{canary}"), "line 1: canary \"b\": exactly one of"),
            (canary.repeat(3), "line 6: canary 2: name: duplicate"),
            (
                "canary = [\n{name = 'a', command = ['x']},\n{name = 'b', path = 'b'},\n{name = 'c', path = '/c'}]"
                    .into(),
                "line 3: canary \"b\": path: ",
            ),
        ] {
            let message = format_error(&text);
            assert!(message.starts_with(expected), "expected the prefix {expected:?} for {text:?}, got {message:?}");
        }
    }

    #[test]
    fn syntax_error_keeps_its_single_line_number() {
        assert_eq!(format_error("toml = 1\nlisten = ").matches("line ").count(), 1);
    }
}
