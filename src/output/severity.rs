//! The severity of a result that is not a regime, such as a canary status or an audit finding.

/// Selects the colour in which a result is displayed. The `Display` form is a CSS class of `templates/page.css`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// The result is informational.
    Neutral,
    /// The check passed.
    Ok,
    /// The result is a warning, which does not fail the check.
    Warning,
    /// The check failed.
    Error,
    /// The result could not be determined.
    Unknown,
}
