//! Bounds the memory of responses that clients have not finished reading.
//!
//! Each snapshot has its own body, so without a limit every client with an unread response could keep a different body
//! in memory.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use tokio::sync::Notify;

const MAX_PENDING_BYTES: usize = 8 << 20;
/// The number of newest bodies that are exempt from `MAX_PENDING_BYTES`. The exemption lets a body above that limit be
/// served.
const MIN_BODY_COUNT: usize = 4;

/// A body that all responses for one path, snapshot and content encoding share.
#[derive(Clone)]
pub struct SharedBody(Arc<Vec<u8>>);

impl From<Vec<u8>> for SharedBody {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes))
    }
}

impl AsRef<[u8]> for SharedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The last response of each connection, if its body is still in memory. The newest response is at the front.
#[derive(Default)]
pub struct PendingResponses(RefCell<VecDeque<PendingResponse>>);

struct PendingResponse {
    body: Weak<Vec<u8>>,
    /// Closes the connection when notified. The connection holds the only other reference.
    close_signal: Rc<Notify>,
}

impl PendingResponses {
    /// Records `body` as the pending response of the connection that owns `close_signal`. Then closes the connections
    /// with the oldest bodies until the others fit `MAX_PENDING_BYTES`.
    pub fn register_response(&self, body: &SharedBody, close_signal: &Rc<Notify>) {
        let mut responses = self.0.borrow_mut();
        let is_open = |response: &PendingResponse| Rc::strong_count(&response.close_signal) > 1;
        responses.retain(|response| is_open(response) && !Rc::ptr_eq(&response.close_signal, close_signal));
        responses.push_front(PendingResponse { body: Arc::downgrade(&body.0), close_signal: close_signal.clone() });
        let mut body_addresses = BTreeSet::new();
        let mut byte_count = 0;
        responses.retain(|response| {
            let Some(body) = response.body.upgrade() else { return false };
            if body_addresses.insert(Arc::as_ptr(&body)) {
                byte_count += body.capacity();
            }
            let is_within_limit = byte_count <= MAX_PENDING_BYTES || body_addresses.len() <= MIN_BODY_COUNT;
            if !is_within_limit {
                response.close_signal.notify_one();
            }
            is_within_limit
        });
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    fn create_body(byte_count: usize) -> SharedBody {
        SharedBody::from(vec![0; byte_count])
    }

    /// Sends each of `bodies` to its own connection, and returns the indexes of the connections that get closed.
    fn list_closed_connections(bodies: &[SharedBody]) -> Vec<usize> {
        let pending = PendingResponses::default();
        let signals: Vec<_> = bodies.iter().map(|_| Rc::new(Notify::new())).collect();
        bodies.iter().zip(&signals).for_each(|(body, signal)| pending.register_response(body, signal));
        let is_closed = |&index: &usize| {
            std::pin::pin!(signals[index].notified()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
        };
        (0..bodies.len()).filter(is_closed).collect()
    }

    #[test]
    fn responses_above_byte_limit_close_oldest_connections() {
        assert_eq!(list_closed_connections(&Vec::from_iter((0..10).map(|_| create_body(1 << 20)))), [0, 1]);
        assert_eq!(list_closed_connections(&Vec::from_iter((0..5).map(|_| create_body(16 << 20)))), [0]);
    }

    #[test]
    fn body_shared_by_many_responses_counts_once() {
        assert!(list_closed_connections(&vec![create_body(1 << 20); 200]).is_empty());
    }
}
