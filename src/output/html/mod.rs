//! Renders self-contained HTML pages from the askama templates in `templates/`.

pub mod chart;
mod glossary;
mod inspector;
pub mod page;
pub mod report;
mod resource_lines;
mod script;
mod timeline;
