//! Regression tests for defects that other monitoring tools have had in parsing and exporting kernel files. The tests
//! of blocked reads and of reloads are in the modules of those features.

mod classification;
mod exposition;
mod host;
mod lustre;
