//! Reads classified resources, and yields the evidence and advice texts of a `NodeVerdict`.
//!
//! Every function that includes untrusted text, such as a mount point, either escapes control characters or documents
//! that the caller must escape them.

pub mod advice;
pub mod evidence;
