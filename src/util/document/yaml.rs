//! Parses a YAML document into a table, limited by `MAX_DEPTH`, `MAX_NODE_COUNT` and `MAX_TEXT_BYTES`. Error messages
//! omit the input, which may contain secrets.

use std::collections::BTreeMap;

use config::{Map, Value, ValueKind};
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::{Yaml, YamlLoader};

use super::{DocumentError, MAX_DEPTH, create_depth_error};

/// The maximum total length of all scalars and tags, with aliases expanded.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// The maximum number of keys and values. Fewer than 20,000 users with password hashes fit in `MAX_TEXT_BYTES`.
const MAX_NODE_COUNT: u64 = 50_000;
const NOT_A_MAP_MESSAGE: &str = "the document is not a YAML map with distinct keys";

/// The size of a node with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct YamlNodeSize {
    node_count: u64,
    text_bytes: u64,
    /// The number of nested collection levels in the node, which is 0 for a scalar.
    depth: usize,
}

/// A scalar, sequence or map of the document.
struct YamlNode {
    /// The parser's anchor ID, or 0 if the node has no anchor.
    anchor_id: usize,
    size: YamlNodeSize,
}

/// Computes the node count, text bytes and depth of a YAML document from parser events, without building the node tree.
#[derive(Default)]
struct YamlSizeCounter {
    /// The sequences and maps whose end has not been parsed yet, the outermost first.
    open_collections: Vec<YamlNode>,
    anchored_sizes: BTreeMap<usize, YamlNodeSize>,
    /// The total size of all nodes parsed so far.
    total: YamlNodeSize,
}

impl YamlNodeSize {
    fn new(text: &str, tag: Option<Tag>, depth: usize) -> Self {
        // Count the tag length, because a `%TAG` directive expands at each use, like an alias.
        let tag_bytes = tag.map_or(0, |tag| tag.handle.len() + tag.suffix.len());
        Self { node_count: 1, text_bytes: (text.len() + tag_bytes) as u64, depth }
    }

    /// Adds the size `other` of a descendant node. `parent_count` is the nesting depth of `other` within `self`.
    fn add_descendant(&mut self, other: Self, parent_count: usize) {
        self.node_count += other.node_count;
        self.text_bytes += other.text_bytes;
        self.depth = self.depth.max(parent_count + other.depth);
    }
}

impl YamlSizeCounter {
    fn count_event(&mut self, event: Event) {
        match event {
            Event::SequenceStart(anchor_id, tag) | Event::MappingStart(anchor_id, tag) => {
                let size = YamlNodeSize::new("", tag, 1);
                self.total.add_descendant(size, self.open_collections.len());
                self.open_collections.push(YamlNode { anchor_id, size });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(collection) = self.open_collections.pop() {
                    self.finish_node(collection);
                }
            }
            Event::Scalar(text, _, anchor_id, tag) => {
                self.count_leaf(YamlNode { anchor_id, size: YamlNodeSize::new(&text, tag, 0) });
            }
            Event::Alias(anchor_id) => {
                // An alias inside its own anchor has no size yet, and loads as one null.
                let size = self.anchored_sizes.get(&anchor_id).copied().unwrap_or(YamlNodeSize::new("", None, 0));
                self.count_leaf(YamlNode { anchor_id: 0, size });
            }
            Event::Nothing | Event::StreamStart | Event::StreamEnd | Event::DocumentStart | Event::DocumentEnd => {}
        }
    }

    fn count_leaf(&mut self, node: YamlNode) {
        self.total.add_descendant(node.size, self.open_collections.len());
        self.finish_node(node);
    }

    fn finish_node(&mut self, node: YamlNode) {
        if node.anchor_id != 0 {
            self.anchored_sizes.insert(node.anchor_id, node.size);
        }
        if let Some(parent) = self.open_collections.last_mut() {
            parent.size.add_descendant(node.size, 1);
        }
    }
}

/// Parses `text`, which must contain one map. Returns an empty map if `text` contains no document.
pub fn parse_yaml(text: &str) -> Result<Map<String, Value>, DocumentError> {
    let text = text.trim_start_matches('\u{feff}');
    check_yaml_limits(text)?;
    let mut documents = YamlLoader::load_from_str(text).map_err(|_| DocumentError::new(NOT_A_MAP_MESSAGE))?;
    let Some(document) = documents.pop() else { return Ok(Map::new()) };
    match convert_node(document) {
        Some(ValueKind::Table(map)) if documents.is_empty() => Ok(map),
        _ => Err(DocumentError::new(NOT_A_MAP_MESSAGE)),
    }
}

/// Checks `text` against `MAX_DEPTH`, `MAX_NODE_COUNT` and `MAX_TEXT_BYTES` from parser events, because `YamlLoader`
/// recurses for each level and clones a node for each alias.
fn check_yaml_limits(text: &str) -> Result<(), DocumentError> {
    let mut parser = Parser::new_from_str(text);
    let mut counter = YamlSizeCounter::default();
    loop {
        let (event, marker) = parser.next_token().map_err(|error| match error.info() {
            // The scanner reads ahead, so it can reach its own limit of 255 levels before the first event.
            "recursion limit exceeded" => create_depth_error(error.marker().line()),
            _ => DocumentError::new(error),
        })?;
        if event == Event::StreamEnd {
            return Ok(());
        }
        counter.count_event(event);
        let line = marker.line();
        if counter.total.depth > MAX_DEPTH {
            return Err(create_depth_error(line));
        } else if counter.total.node_count > MAX_NODE_COUNT {
            return Err(create_size_error(line, &format!("{MAX_NODE_COUNT} keys and values")));
        } else if counter.total.text_bytes > MAX_TEXT_BYTES {
            return Err(create_size_error(line, "1 MiB of text"));
        }
    }
}

fn create_size_error(line: usize, limit: &str) -> DocumentError {
    DocumentError::new(format!("line {line}: the document exceeds the limit of {limit}, with aliases expanded"))
}

/// Converts `node` to a `ValueKind`. Returns `None` if a map key is null or a collection.
fn convert_node(node: Yaml) -> Option<ValueKind> {
    let convert_value = |node| Some(Value::new(None, convert_node(node)?));
    Some(match node {
        Yaml::String(text) => ValueKind::String(text),
        Yaml::Integer(number) => ValueKind::I64(number),
        Yaml::Real(_) => ValueKind::Float(node.as_f64()?),
        Yaml::Boolean(flag) => ValueKind::Boolean(flag),
        Yaml::Array(items) => ValueKind::Array(items.into_iter().map(convert_value).collect::<Option<_>>()?),
        Yaml::Hash(entries) => {
            let entries = entries.into_iter().map(|(key, value)| Some((convert_key(key)?, convert_value(value)?)));
            ValueKind::Table(entries.collect::<Option<_>>()?)
        }
        Yaml::Null | Yaml::BadValue | Yaml::Alias(_) => ValueKind::Nil,
    })
}

fn convert_key(key: Yaml) -> Option<String> {
    match key {
        Yaml::String(text) | Yaml::Real(text) => Some(text),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    #[track_caller]
    fn assert_parse_error(text: &str, expected: &str) {
        let message = parse_yaml(text).unwrap_err().to_string();
        assert!(message.contains(expected), "expected an error containing {expected:?}, got {message:?}");
    }

    /// Returns YAML with `level_count` lists, each of which contains `width` aliases of the previous list.
    fn create_alias_chain(level_count: usize, width: usize) -> String {
        let format_level = |level| format!("k{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(width));
        format!("k0: &a0 x\n{}", (1..=level_count).map(format_level).collect::<String>())
    }

    fn measure_depth(value: &ValueKind) -> usize {
        match value {
            ValueKind::Array(items) => 1 + items.iter().map(|item| measure_depth(&item.kind)).max().unwrap_or(0),
            ValueKind::Table(map) => 1 + map.values().map(|item| measure_depth(&item.kind)).max().unwrap_or(0),
            _ => 0,
        }
    }

    #[test]
    fn nesting_exceeding_max_depth_is_rejected_in_every_syntax() {
        assert!(parse_yaml(&format!("a:\n {}x", "- ".repeat(MAX_DEPTH - 1))).is_ok());
        assert_parse_error(
            &format!("a:\n {}x", "- ".repeat(MAX_DEPTH)),
            "line 2: nesting depth exceeds the limit of 16",
        );
        for opening in ["- ", "? ", "[", "{a: ", "[\n"] {
            assert_parse_error(&opening.repeat(200_000), "limit of 16 levels");
        }
    }

    #[test]
    fn alias_expansion_exceeding_limits_is_rejected() {
        assert_parse_error(&create_alias_chain(10, 10), "limit of 50000 keys and values");
        assert_parse_error(&create_alias_chain(5000, 1), "limit of 16 levels");
        let long_text = "x".repeat(400_000);
        assert_parse_error(&format!("a: &a {long_text}\nb: [*a, *a]"), "limit of 1 MiB");
        assert_parse_error(&format!("%TAG !e! {long_text}\n---\na: [!e!x 1, !e!x 2, !e!x 3]"), "limit of 1 MiB");
    }

    #[test]
    fn alias_within_limits_is_expanded() {
        let map = parse_yaml("a: &hash text\n7: *hash").unwrap();
        assert_eq!(map["7"].kind, ValueKind::String("text".into()));
    }

    #[test]
    fn document_other_than_one_map_is_rejected() {
        for text in ["text", "- a", "a: 1\na: 2", "a: 1\n---\nb: 2", "[a]: 1"] {
            assert_parse_error(text, NOT_A_MAP_MESSAGE);
        }
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn alias_chain_is_accepted_only_within_limits(level_count in 1..20usize, width in 1..5usize) {
            let list_sizes = std::iter::successors(Some(1u64), |size| Some(1 + size * width as u64));
            let node_count = 1 + list_sizes.take(level_count + 1).map(|size| 1 + size).sum::<u64>();
            let is_within_limits = level_count < MAX_DEPTH && node_count <= MAX_NODE_COUNT;
            prop_assert_eq!(check_yaml_limits(&create_alias_chain(level_count, width)).is_ok(), is_within_limits);
        }

        #[test]
        fn arbitrary_tokens_are_rejected_or_within_depth_limit(text in r"k:\n (- |- - - - - |\? |&a |\*a|\[|\]|, |x|\n ){0,14}") {
            if let Ok(map) = parse_yaml(&text) {
                prop_assert!(measure_depth(&ValueKind::Table(map)) <= MAX_DEPTH);
            }
        }
    }
}
