//! The HTTP paths, their handlers and the order of the middleware.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Router, middleware};
use parking_lot::Mutex;
use tower_http::compression::{CompressionLayer, CompressionLevel};

use super::SnapshotStore;
use super::auth::{self, Authenticator};
use super::response_cache::{self, ResponseCache};
use crate::monitor::Snapshot;
use crate::output::html::page;
use crate::output::metrics::MetricsEncoder;
use crate::output::status::NodeStatus;

/// The path of the status document.
pub const STATUS_PATH: &str = "/api/v1/status";
/// The path of the incident list.
pub const INCIDENTS_PATH: &str = "/api/v1/incidents";

/// Returns the router for all paths. Each request needs an [`auth::RequestContext`] extension.
pub fn create_router(store: Arc<SnapshotStore>, authenticator: Arc<Authenticator>) -> Router {
    let mut encoder = MetricsEncoder::default();
    let render_metrics =
        move |store: &SnapshotStore, snapshot: &Snapshot| encoder.encode_snapshot(snapshot, &store.get_settings());
    // The layers process a request in reverse order of registration.
    Router::new()
        .route("/", create_cached_route("text/html; charset=utf-8", render_page))
        .route("/metrics", create_cached_route("text/plain; version=0.0.4; charset=utf-8", render_metrics))
        .route(STATUS_PATH, create_cached_route("application/json", render_status_json))
        .route(INCIDENTS_PATH, create_cached_route("application/json", render_incidents_json))
        .route("/-/ready", create_cached_route("text/plain", |_, _| "ready\n".into()))
        .route("/-/healthy", get(async || "healthy\n"))
        // The exposition format has short-range redundancy, so `Fastest` achieves most of the possible compression.
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
        .layer(middleware::map_response(response_cache::share_cached_body))
        .layer(middleware::from_fn_with_state(authenticator, auth::enforce_policy))
        .with_state(store)
}

/// Returns the status document for `snapshot` as one line of JSON.
pub fn render_status_json(store: &SnapshotStore, snapshot: &Snapshot) -> String {
    serde_json::to_string(&build_status(store, snapshot))
        .expect("`NodeStatus` should serialize to JSON, because all its map keys are strings")
        + "\n"
}

/// Returns the incident list as one line of JSON, which is `null` if `store` keeps no incidents.
pub fn render_incidents_json(store: &SnapshotStore, _snapshot: &Snapshot) -> String {
    serde_json::to_string(&store.get_incidents())
        .expect("`IncidentList` should serialize to JSON, because all its map keys are strings")
        + "\n"
}

fn render_page(store: &SnapshotStore, snapshot: &Snapshot) -> String {
    page::render_page(&store.title, store.is_replay, &build_status(store, snapshot), &store.history.lock())
}

fn build_status(store: &SnapshotStore, snapshot: &Snapshot) -> NodeStatus {
    let mut status = NodeStatus::new(snapshot, &store.get_settings(), None);
    if let Some(incidents) = store.get_incidents() {
        status.set_incidents(&incidents);
    }
    if store.is_replay {
        status.recording = Some(store.title.clone());
    } else {
        status.host = Some(store.title.clone());
    }
    status
}

/// Returns a GET route that calls `render_body` at most once for each snapshot, and responds with 503 before the first
/// snapshot.
fn create_cached_route(
    content_type: &'static str,
    render_body: impl FnMut(&SnapshotStore, &Snapshot) -> String + Send + 'static,
) -> MethodRouter<Arc<SnapshotStore>> {
    let render_body = Arc::new(Mutex::new(render_body));
    let cache = Arc::new(Mutex::new(ResponseCache::default()));
    get(async move |State(store): State<Arc<SnapshotStore>>| -> Response {
        let Some(snapshot) = store.get_latest_snapshot() else {
            return (StatusCode::SERVICE_UNAVAILABLE, "the first sample is not complete yet\n").into_response();
        };
        let body =
            cache.lock().get_or_render_body(&snapshot, store.get_settings(), || render_body.lock()(&store, &snapshot));
        let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (headers, body).into_response()
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::Ipv4Addr;

    use axum::body::{Body, Bytes, to_bytes};
    use axum::http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, VARY};
    use axum::http::{Method, Request};
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;
    use crate::http::auth::RequestContext;
    use crate::http::snapshot_store::tests::{create_snapshot, create_store};

    async fn request_metrics(router: &Router, method: Method, encoding: &str) -> Response {
        let context = RequestContext { client_address: Ipv4Addr::LOCALHOST.into(), policy: Arc::default() };
        let request = Request::builder().method(method).uri("/metrics").header(ACCEPT_ENCODING, encoding);
        let request = request.extension(context).body(Body::empty()).unwrap();
        TowerToHyperService::new(router.clone()).call(request).await.unwrap()
    }

    async fn fetch_metrics_body(router: &Router, encoding: &str) -> Bytes {
        to_bytes(request_metrics(router, Method::GET, encoding).await.into_body(), usize::MAX).await.unwrap()
    }

    #[tokio::test]
    async fn metrics_before_first_snapshot_respond_with_503() {
        let router = create_router(Arc::new(create_store(false)), Arc::default());
        assert_eq!(request_metrics(&router, Method::GET, "identity").await.status(), 503);
    }

    #[tokio::test]
    async fn metrics_share_one_buffer_until_snapshot_or_settings_change() {
        // The snapshot of a replay never becomes stale, so the test does not depend on its own duration.
        let store = Arc::new(create_store(true));
        let router = create_router(store.clone(), Arc::default());
        for encoding in ["identity", "gzip"] {
            store.publish_snapshot(create_snapshot());
            let first_body = fetch_metrics_body(&router, encoding).await;
            assert_eq!(
                fetch_metrics_body(&router, encoding).await.as_ptr(),
                first_body.as_ptr(),
                "buffer address of the {encoding} body"
            );

            store.publish_snapshot(create_snapshot());
            let second_body = fetch_metrics_body(&router, encoding).await;
            assert_ne!(second_body.as_ptr(), first_body.as_ptr(), "buffer address of the {encoding} body");

            let mut settings = store.get_settings();
            settings.last_reload_succeeded = !settings.last_reload_succeeded;
            store.set_settings(settings);
            assert_ne!(fetch_metrics_body(&router, encoding).await, second_body, "{encoding} body after set_settings");
        }
    }

    #[tokio::test]
    async fn gzip_body_after_head_request_decompresses_to_plain_body() {
        let store = Arc::new(create_store(true));
        store.publish_snapshot(create_snapshot());
        let router = create_router(store, Arc::default());
        let response = request_metrics(&router, Method::HEAD, "gzip").await;
        assert_eq!(response.headers()[CONTENT_ENCODING], "gzip");
        assert_eq!(response.headers()[VARY], "accept-encoding");

        let compressed = fetch_metrics_body(&router, "gzip").await;
        let mut decompressed = Vec::new();
        flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut decompressed).unwrap();
        assert_eq!(decompressed, fetch_metrics_body(&router, "identity").await);
    }
}
