//! Reads a stored JSON document, and yields its format version.

/// Parses only the `format` key of `json`, because a newer format may have changed any other key.
pub fn parse_format_version(json: &[u8]) -> serde_json::Result<u64> {
    #[derive(serde::Deserialize)]
    struct FormatHeader {
        format: u64,
    }
    let header: FormatHeader = serde_json::from_slice(json)?;
    Ok(header.format)
}
