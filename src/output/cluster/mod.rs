//! Renders the reports of `top` and `job`.

mod job_advice;
mod job_document;
mod job_page;
mod layout;
mod overview_text;

pub use job_document::render_job_text;
pub use job_page::render_job_page;
pub use overview_text::render_overview;
