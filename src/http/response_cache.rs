//! Caches the response body of each path per snapshot, so that it is rendered and compressed once for all clients.
//!
//! `CompressionLayer` compresses lazily, while a body is read. [`share_cached_body`] runs outside that layer and reads
//! the compressed stream only for the first response of a snapshot. A client with an unread response therefore holds a
//! reference to a shared buffer, which `PendingResponses` bounds, and no compressor state of its own.

use std::sync::{Arc, Weak};

use axum::body::{Body, Bytes, to_bytes};
use axum::http::StatusCode;
use axum::http::header::CONTENT_ENCODING;
use axum::response::{IntoResponse, Response};
use tokio::sync::OnceCell;

use super::pending_responses::SharedBody;
use crate::config::OutputSettings;
use crate::monitor::Snapshot;

/// The body of one path for one snapshot, in both content encodings.
#[derive(Clone)]
pub struct CachedBody {
    plain: SharedBody,
    /// The gzip-encoded body, initialized by the first request that accepts gzip.
    compressed: Arc<OnceCell<SharedBody>>,
}

/// The most recently rendered body of one path.
#[derive(Default)]
pub struct ResponseCache(Option<ResponseCacheEntry>);

/// A body and the inputs from which it was rendered.
struct ResponseCacheEntry {
    /// Identifies the snapshot by address. A `Weak` keeps the allocator from reusing that address.
    snapshot: Weak<Snapshot>,
    settings: OutputSettings,
    body: CachedBody,
}

impl ResponseCache {
    /// Returns the cached body, and calls `render_body` first if `snapshot` or `settings` has changed.
    pub fn get_or_render_body(
        &mut self,
        snapshot: &Arc<Snapshot>,
        settings: OutputSettings,
        render_body: impl FnOnce() -> String,
    ) -> CachedBody {
        // Dropping the outdated entry before rendering keeps only one body in memory.
        self.0.take_if(|entry| entry.snapshot.as_ptr() != Arc::as_ptr(snapshot) || entry.settings != settings);
        let entry = self.0.get_or_insert_with(|| ResponseCacheEntry {
            snapshot: Arc::downgrade(snapshot),
            settings,
            body: CachedBody::from(render_body()),
        });
        entry.body.clone()
    }
}

impl From<String> for CachedBody {
    fn from(text: String) -> Self {
        Self { plain: text.into_bytes().into(), compressed: Arc::default() }
    }
}

impl IntoResponse for CachedBody {
    fn into_response(self) -> Response {
        let mut response = Response::new(Bytes::from_owner(self.plain.clone()).into());
        response.extensions_mut().insert(self);
        response
    }
}

/// Replaces the body of a response from a [`CachedBody`] with the shared buffer for its content encoding. The buffer
/// is also attached as a [`SharedBody`] extension, for `PendingResponses`.
pub async fn share_cached_body(mut response: Response) -> Result<Response, StatusCode> {
    let Some(cached_body) = response.extensions_mut().remove::<CachedBody>() else { return Ok(response) };
    let (mut parts, stream) = response.into_parts();
    let shared_body = if parts.headers.contains_key(CONTENT_ENCODING) {
        let read_stream = async || to_bytes(stream, usize::MAX).await.map(|bytes| SharedBody::from(Vec::from(bytes)));
        let compressed = cached_body.compressed.get_or_try_init(read_stream).await;
        compressed.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.clone()
    } else {
        cached_body.plain
    };
    parts.extensions.insert(shared_body.clone());
    Ok(Response::from_parts(parts, Body::from(Bytes::from_owner(shared_body))))
}
