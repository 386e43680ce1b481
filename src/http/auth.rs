//! The middleware that applies a `WebPolicy` to each request: basic authentication, the rate limit and the response
//! headers.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use super::WebPolicy;
use super::passwords::PasswordChecker;
use crate::util::rate_limit::RateLimiter;

/// The request extension through which a connection passes its data to [`enforce_policy`].
#[derive(Clone)]
pub struct RequestContext {
    /// The IP address of the client.
    pub client_address: IpAddr,
    /// The `WebPolicy` that was in effect when the request was received.
    pub policy: Arc<WebPolicy>,
}

/// The state of [`enforce_policy`]. A reload keeps this state, so a renewed certificate causes no new password checks.
#[derive(Default)]
pub struct Authenticator {
    /// Verifies credentials against the bcrypt hashes, and caches the results.
    pub password_checker: PasswordChecker,
    rate_limiter: Mutex<RateLimiter>,
}

/// The content of an `Authorization: Basic` header.
struct BasicCredentials {
    user_name: String,
    password: Vec<u8>,
}

impl Authenticator {
    async fn is_authenticated(&self, context: &RequestContext, headers: &HeaderMap) -> bool {
        let password_hashes = &context.policy.password_hashes;
        if password_hashes.is_empty() {
            return true;
        }
        let Some(BasicCredentials { user_name, password }) = parse_basic_credentials(headers) else { return false };
        self.password_checker.verify_login(password_hashes, &user_name, &password, context.client_address).await
    }

    fn try_acquire_rate_permit(&self, policy: &WebPolicy) -> bool {
        policy.rate_limit.is_none_or(|limit| self.rate_limiter.lock().try_acquire(limit))
    }
}

/// Responds with 401 or 429 if the policy rejects `request`, and adds the policy's headers to every response.
pub async fn enforce_policy(
    State(authenticator): State<Arc<Authenticator>>,
    Extension(context): Extension<RequestContext>,
    request: Request,
    next: Next,
) -> Response {
    // Authentication precedes the rate limit, so that unauthenticated clients cannot exhaust the permits.
    let mut response = if !authenticator.is_authenticated(&context, request.headers()).await {
        let message = "a valid user name and password are required\n";
        (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic")], message).into_response()
    } else if !authenticator.try_acquire_rate_permit(&context.policy) {
        (StatusCode::TOO_MANY_REQUESTS, "the request rate exceeds rate_limit\n").into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(context.policy.headers.clone());
    response
}

/// Returns whether `status` is one of the codes with which [`enforce_policy`] rejects a request.
pub fn is_rejection(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS)
}

fn parse_basic_credentials(headers: &HeaderMap) -> Option<BasicCredentials> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon_index = decoded.iter().position(|&byte| byte == b':')?;
    Some(BasicCredentials {
        user_name: String::from_utf8(decoded[..colon_index].into()).ok()?,
        password: decoded[colon_index + 1..].into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_header(scheme: &str, login: &[u8]) -> Option<BasicCredentials> {
        let value = format!("{scheme} {}", BASE64_STANDARD.encode(login));
        parse_basic_credentials(&HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]))
    }

    #[test]
    fn credentials_with_colon_and_binary_password_split_at_first_colon() {
        let credentials = parse_header("bASIC", b"alice:a:\xff").unwrap();
        assert_eq!(credentials.user_name, "alice");
        assert_eq!(credentials.password, b"a:\xff");
    }

    #[test]
    fn credentials_with_other_scheme_or_malformed_login_are_rejected() {
        assert!(parse_header("Bearer", b"alice:sesame").is_none());
        assert!(parse_header("Basic", b"alice").is_none());
        assert!(parse_header("Basic", b"\xff:sesame").is_none());
        assert!(parse_basic_credentials(&HeaderMap::new()).is_none());
    }
}
