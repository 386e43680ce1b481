//! A serde `Deserializer` over `config::Value` that has strict types and records the key path of an error.
//!
//! The `config` crate's deserializer coerces types (`true` to 1), and includes input values in its error messages.

use std::collections::{BTreeMap, btree_map};
use std::iter::Enumerate;
use std::vec;

use config::{Value, ValueKind};
use serde::de::{
    Deserialize, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, SeqAccess,
    Unexpected, Visitor,
};

use super::DocumentError;

/// Deserializes `value`. Struct fields match after `normalize_key` and enum variants match in any letter case, but the
/// keys of a map are data and stay unchanged.
pub fn deserialize_value<T: DeserializeOwned>(value: Value) -> Result<T, DocumentError> {
    T::deserialize(StrictDeserializer(value.kind))
}

/// Converts `key` to lower case and replaces `-` with `_`.
pub fn normalize_key(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}

struct StrictDeserializer(ValueKind);

impl StrictDeserializer {
    fn create_type_error(&self, expected: &str) -> DocumentError {
        let actual = match &self.0 {
            ValueKind::Nil => Unexpected::Unit,
            ValueKind::Boolean(value) => Unexpected::Bool(*value),
            ValueKind::String(text) => Unexpected::Str(text),
            ValueKind::Table(_) => Unexpected::Map,
            ValueKind::Array(_) => Unexpected::Seq,
            // `DocumentError::invalid_type` prints no value, so any number represents all numeric types.
            _ => Unexpected::Signed(0),
        };
        DocumentError::invalid_type(actual, &expected)
    }

    /// Returns a `TableAccess` over this value, or an error if the value is not a table. `field_names` is empty for a
    /// map.
    fn into_table_access(self, field_names: &'static [&'static str]) -> Result<TableAccess, DocumentError> {
        match self.0 {
            ValueKind::Table(table) => {
                Ok(TableAccess { entries: BTreeMap::from_iter(table).into_iter(), field_names, current_entry: None })
            }
            // Reject a null YAML section, because its child keys were probably deleted or unindented by mistake.
            ValueKind::Nil => Err(DocumentError::new("expected a table, found null; remove the key, or write {}")),
            ValueKind::String(text) if text.contains(':') => Err(DocumentError::new(
                "expected a table, found a string; in YAML, `name: value` needs a space after the colon",
            )),
            _ => Err(self.create_type_error("a table")),
        }
    }
}

impl<'de> Deserializer<'de> for StrictDeserializer {
    type Error = DocumentError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DocumentError> {
        match self.0 {
            ValueKind::Nil => visitor.visit_unit(),
            ValueKind::Boolean(value) => visitor.visit_bool(value),
            ValueKind::I64(number) => visitor.visit_i64(number),
            ValueKind::I128(number) => visitor.visit_i128(number),
            ValueKind::U64(number) => visitor.visit_u64(number),
            ValueKind::U128(number) => visitor.visit_u128(number),
            ValueKind::Float(number) => visitor.visit_f64(number),
            ValueKind::String(text) => visitor.visit_string(text),
            ValueKind::Table(_) => self.deserialize_map(visitor),
            ValueKind::Array(_) => self.deserialize_seq(visitor),
        }
    }

    /// Only an absent key is `None`. A null value is passed to the inner type, which normally rejects null.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DocumentError> {
        visitor.visit_some(self)
    }

    /// A table counts as a list of one table, so that `[canary]` is equivalent to `[[canary]]`.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DocumentError> {
        let elements = match self.0 {
            ValueKind::Array(elements) => elements,
            ValueKind::Table(table) => vec![Value::from(table)],
            _ => return Err(self.create_type_error("a list")),
        };
        visitor.visit_seq(ListAccess(elements.into_iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DocumentError> {
        visitor.visit_map(self.into_table_access(&[])?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _type_name: &'static str,
        field_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DocumentError> {
        visitor.visit_map(self.into_table_access(field_names)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _type_name: &'static str,
        variant_names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DocumentError> {
        let text = String::deserialize(self)?;
        let variant_name = variant_names.iter().copied().find(|name| name.eq_ignore_ascii_case(text.trim()));
        visitor.visit_enum(variant_name.unwrap_or(&text).into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

/// Yields the entries of a table in sorted order, so that the same error is reported on every run.
struct TableAccess {
    entries: btree_map::IntoIter<String, Value>,
    field_names: &'static [&'static str],
    /// The entry whose key has been deserialized and whose value has not.
    current_entry: Option<(String, Value)>,
}

impl<'de> MapAccess<'de> for TableAccess {
    type Error = DocumentError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, DocumentError> {
        let Some((original_key, value)) = self.entries.next() else { return Ok(None) };
        let normalized_key = normalize_key(&original_key);
        let key = if self.field_names.contains(&normalized_key.as_str()) { normalized_key } else { original_key };
        self.current_entry = Some((key.clone(), value));
        seed.deserialize(StrictDeserializer(key.into())).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, DocumentError> {
        let (key, value) = self.current_entry.take().expect("serde calls `next_key_seed` before `next_value_seed`");
        seed.deserialize(StrictDeserializer(value.kind)).map_err(|error| error.with_key(key.escape_debug()))
    }
}

/// Yields the elements of a list. An error identifies a table by its `name` key, and other elements by 1-based index.
struct ListAccess(Enumerate<vec::IntoIter<Value>>);

impl<'de> SeqAccess<'de> for ListAccess {
    type Error = DocumentError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, DocumentError> {
        let Some((index, element)) = self.0.next() else { return Ok(None) };
        let label = match find_table_name(&element) {
            Some(name) => format!("{name:?}"),
            None => (index + 1).to_string(),
        };
        seed.deserialize(StrictDeserializer(element.kind)).map(Some).map_err(|error| error.with_element(label))
    }
}

fn find_table_name(element: &Value) -> Option<&str> {
    let ValueKind::Table(table) = &element.kind else { return None };
    let (_, value) = table.iter().find(|(key, _)| normalize_key(key) == "name")?;
    match &value.kind {
        ValueKind::String(name) if !name.trim().is_empty() => Some(name.trim()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::document::parse_yaml;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct TestDocument {
        is_enabled: Option<bool>,
        name: String,
        labels: BTreeMap<String, bool>,
        children: Vec<TestDocument>,
        mode: Option<TestMode>,
    }

    #[derive(Debug, PartialEq, serde::Deserialize)]
    enum TestMode {
        ReadOnly,
    }

    fn deserialize_yaml(text: &str) -> Result<TestDocument, DocumentError> {
        deserialize_value(parse_yaml(text)?.into())
    }

    #[test]
    fn fields_and_variants_are_normalized_and_map_keys_are_not() {
        let expected = TestDocument {
            is_enabled: Some(true),
            labels: [("A-b".into(), true), ("a_b".into(), false)].into(),
            mode: Some(TestMode::ReadOnly),
            ..TestDocument::default()
        };
        assert_eq!(
            deserialize_yaml("{Is-Enabled: true, LABELS: {A-b: true, a_b: false}, mode: readonly}"),
            Ok(expected)
        );
    }

    #[test]
    fn table_instead_of_list_is_one_element() {
        assert_eq!(
            deserialize_yaml("children: {name: a}").unwrap(),
            deserialize_yaml("children: [{name: a}]").unwrap()
        );
    }

    #[test]
    fn invalid_document_is_rejected_with_key_path_and_without_value() {
        for (text, expected) in [
            ("is_enabled: 1", "is_enabled: expected a boolean, found a number"),
            ("is_enabled:", "is_enabled: expected a boolean, found null"),
            ("labels: {a: secret}", "labels.a: expected a boolean, found a string"),
            ("labels: secret", "labels: expected a table, found a string"),
            ("children: secret", "children: expected a list, found a string"),
            ("children: [[true]]", "children 1: expected a table, found a list"),
            ("children: [{}, {Nane: a}]", "children 2: Nane: unknown key; did you mean `name`?"),
            ("children: [{NAME: a, mode: 1}]", "children \"a\": mode: expected a string, found a number"),
            ("{name: a, Name: b}", "name: duplicate key (keys are case-insensitive, and `-` equals `_`)"),
            ("mode: ReadOnl", "mode: \"ReadOnl\" is unknown; did you mean `ReadOnly`?"),
        ] {
            assert_eq!(deserialize_yaml(text).unwrap_err().to_string(), expected);
        }
    }
}
