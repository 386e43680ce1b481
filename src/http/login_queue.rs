//! Schedules the logins that wait for a password check, so that brute-force attempts cannot starve a valid login.
//!
//! Queues are served round robin. Each client address has two queues: one for first attempts and one for retries. A
//! scraper repeats its credentials and a brute-force client does not, so the two queues separate them even if they have
//! the same address.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// The queue capacity. It exceeds `MAX_CONNECTION_COUNT`, so a full queue always has an abandoned login to evict.
const MAX_QUEUED_LOGINS: usize = 1024;
/// The time after its last request for which an abandoned login stays queued. The value exceeds scrape intervals of up
/// to 5 min.
const ABANDONED_LOGIN_TIMEOUT: Duration = Duration::from_secs(330);

/// The SHA-256 of a user name, a password and the user's hash.
pub type LoginDigest = [u8; 32];

/// The password and the bcrypt hash that `check_password` compares for one login.
#[derive(Clone)]
pub struct LoginAttempt {
    /// Identifies the login in the queue and in the result cache.
    pub digest: LoginDigest,
    /// The password that the client sent.
    pub password: Vec<u8>,
    /// The hash against which `password` is verified.
    pub bcrypt_hash: String,
    /// Whether the user name is configured. For an unknown name, `bcrypt_hash` belongs to another user, so that the
    /// response time does not reveal which names exist.
    pub is_known_user: bool,
}

struct QueuedLogin {
    login: LoginAttempt,
    last_request_time: Instant,
    /// Publishes whether the password is correct. Each waiting request holds one receiver.
    result_sender: watch::Sender<bool>,
}

#[derive(Clone, Copy, PartialEq)]
struct ClientQueueKey {
    address: IpAddr,
    is_retry: bool,
}

/// The waiting logins with one [`ClientQueueKey`].
struct ClientQueue {
    key: ClientQueueKey,
    /// Ordered from the oldest login to the newest.
    logins: Vec<QueuedLogin>,
}

/// A fair queue of the logins that wait for a password check.
#[derive(Default)]
pub struct LoginQueue {
    /// The most recently served client queue is at the front.
    client_queues: VecDeque<ClientQueue>,
}

impl QueuedLogin {
    /// Returns whether all clients that sent this login have disconnected.
    fn is_abandoned(&self) -> bool {
        self.result_sender.is_closed()
    }
}

impl LoginQueue {
    /// Queues `login`, and returns a receiver that gets one value: whether the password is correct. The login stays
    /// queued if the receiver is dropped.
    pub fn enqueue_login(&mut self, login: LoginAttempt, address: IpAddr, now: Instant) -> watch::Receiver<bool> {
        let mut retries = self
            .client_queues
            .iter_mut()
            .filter(|client_queue| client_queue.key.is_retry)
            .flat_map(|client_queue| &mut client_queue.logins);
        if let Some(queued) = retries.find(|queued| queued.login.digest == login.digest) {
            queued.last_request_time = now;
            return queued.result_sender.subscribe();
        }
        let first_attempt = self.remove_login(&login.digest);
        let key = ClientQueueKey { address, is_retry: first_attempt.is_some() };
        let result_sender = first_attempt.map_or_else(|| watch::Sender::new(false), |queued| queued.result_sender);
        let receiver = result_sender.subscribe();
        let queued = QueuedLogin { login, last_request_time: now, result_sender };
        match self.client_queues.iter_mut().find(|client_queue| client_queue.key == key) {
            Some(client_queue) => client_queue.logins.push(queued),
            None => self.client_queues.push_back(ClientQueue { key, logins: vec![queued] }),
        }
        if self.count_logins() > MAX_QUEUED_LOGINS {
            self.evict_abandoned_login();
        }
        receiver
    }

    /// Returns the login to check next. The login stays queued until `finish_check`, so that a retry waits for the
    /// running check.
    pub fn select_next_login(&mut self, now: Instant) -> Option<LoginAttempt> {
        if !self.client_queues.is_empty() {
            self.client_queues.rotate_left(1);
        }
        self.retain_logins(|queued| !queued.is_abandoned() || now < queued.last_request_time + ABANDONED_LOGIN_TIMEOUT);
        let logins = &self.client_queues.front()?.logins;
        let queued = logins.iter().find(|queued| !queued.is_abandoned()).or(logins.first())?;
        Some(queued.login.clone())
    }

    /// Removes the login with `digest`, and sends `is_correct` to the requests that wait for it.
    pub fn finish_check(&mut self, digest: &LoginDigest, is_correct: bool) {
        if let Some(queued) = self.remove_login(digest) {
            queued.result_sender.send_replace(is_correct);
        }
    }

    fn count_logins(&self) -> usize {
        self.client_queues.iter().map(|client_queue| client_queue.logins.len()).sum()
    }

    /// Removes the login with `digest`. An emptied client queue keeps its index, so the rotation skips no queue.
    fn remove_login(&mut self, digest: &LoginDigest) -> Option<QueuedLogin> {
        self.client_queues.iter_mut().find_map(|client_queue| {
            let index = client_queue.logins.iter().position(|queued| queued.login.digest == *digest)?;
            Some(client_queue.logins.remove(index))
        })
    }

    fn retain_logins(&mut self, should_keep: impl Fn(&QueuedLogin) -> bool) {
        self.client_queues.retain_mut(|client_queue| {
            client_queue.logins.retain(&should_keep);
            !client_queue.logins.is_empty()
        });
    }

    /// Evicts the oldest abandoned login of the client queue with the highest count of abandoned logins, so that a
    /// client with a high request rate evicts only its own logins.
    fn evict_abandoned_login(&mut self) {
        let count_abandoned_logins =
            |client_queue: &&ClientQueue| client_queue.logins.iter().filter(|queued| queued.is_abandoned()).count();
        let fullest_queue = self.client_queues.iter().max_by_key(count_abandoned_logins);
        if let Some(oldest) =
            fullest_queue.and_then(|client_queue| client_queue.logins.iter().find(|queued| queued.is_abandoned()))
        {
            let digest = oldest.login.digest;
            self.retain_logins(|queued| queued.login.digest != digest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOOD_ADDRESS: [u8; 4] = [192, 0, 2, 1];
    const OTHER_ADDRESS: [u8; 4] = [192, 0, 2, 2];
    const CORRECT_ID: u32 = u32::MAX;

    fn create_digest(id: u32) -> LoginDigest {
        let mut digest = [0; 32];
        digest[..4].copy_from_slice(&id.to_le_bytes());
        digest
    }

    fn send_login(queue: &mut LoginQueue, id: u32, address: [u8; 4]) -> watch::Receiver<bool> {
        let login = LoginAttempt {
            digest: create_digest(id),
            password: Vec::new(),
            bcrypt_hash: String::new(),
            is_known_user: true,
        };
        queue.enqueue_login(login, address.into(), Instant::now())
    }

    fn send_invalid_logins(queue: &mut LoginQueue, ids: std::ops::Range<u32>) -> Vec<watch::Receiver<bool>> {
        ids.map(|id| send_login(queue, id, FLOOD_ADDRESS)).collect()
    }

    /// Returns the number of checks before that of `CORRECT_ID`. A new invalid login is queued after each check.
    fn count_checks_before_correct_login(queue: &mut LoginQueue) -> u32 {
        let mut receivers = Vec::new();
        for check_count in 0..1000 {
            let digest = queue.select_next_login(Instant::now()).unwrap().digest;
            let is_correct = digest == create_digest(CORRECT_ID);
            queue.finish_check(&digest, is_correct);
            if is_correct {
                return check_count;
            }
            receivers.push(send_login(queue, 1_000_000 + check_count, FLOOD_ADDRESS));
        }
        panic!("expected select_next_login to return login {CORRECT_ID} within 1000 password checks");
    }

    #[test]
    fn login_from_other_address_is_checked_before_invalid_backlog() {
        let mut queue = LoginQueue::default();
        let _invalid_logins = send_invalid_logins(&mut queue, 0..200);
        let result = send_login(&mut queue, CORRECT_ID, OTHER_ADDRESS);
        assert!(count_checks_before_correct_login(&mut queue) <= 1);
        assert!(*result.borrow());
    }

    #[test]
    fn retry_from_same_address_is_checked_before_invalid_backlog() {
        let mut queue = LoginQueue::default();
        let _invalid_logins = send_invalid_logins(&mut queue, 0..200);
        drop(send_login(&mut queue, CORRECT_ID, FLOOD_ADDRESS));
        let _retry = send_login(&mut queue, CORRECT_ID, FLOOD_ADDRESS);
        assert!(count_checks_before_correct_login(&mut queue) <= 1);
    }

    #[test]
    fn first_attempt_from_same_address_waits_only_for_earlier_connected_clients() {
        let mut queue = LoginQueue::default();
        drop(send_invalid_logins(&mut queue, 0..500));
        let _invalid_logins = send_invalid_logins(&mut queue, 500..524);
        let _result = send_login(&mut queue, CORRECT_ID, FLOOD_ADDRESS);
        assert_eq!(count_checks_before_correct_login(&mut queue), 24);
    }

    #[test]
    fn retry_among_invalid_retries_keeps_position_after_disconnect() {
        let mut queue = LoginQueue::default();
        let _earlier = [send_invalid_logins(&mut queue, 0..5), send_invalid_logins(&mut queue, 0..5)];
        for _ in 0..2 {
            drop(send_login(&mut queue, CORRECT_ID, FLOOD_ADDRESS));
        }
        let _later = [send_invalid_logins(&mut queue, 5..100), send_invalid_logins(&mut queue, 5..100)];
        let _retry = send_login(&mut queue, CORRECT_ID, FLOOD_ADDRESS);
        assert!(count_checks_before_correct_login(&mut queue) <= 2 * 5 + 1);
    }

    #[test]
    fn queue_at_capacity_evicts_abandoned_logins_of_largest_client_queue() {
        let mut queue = LoginQueue::default();
        drop(send_login(&mut queue, CORRECT_ID, OTHER_ADDRESS));
        let connected = send_login(&mut queue, 0, FLOOD_ADDRESS);
        for id in 1..3000 {
            drop(send_login(&mut queue, id, FLOOD_ADDRESS));
        }
        assert_eq!(queue.count_logins(), MAX_QUEUED_LOGINS);
        assert!(connected.has_changed().is_ok());
        assert!(count_checks_before_correct_login(&mut queue) <= 1);
    }

    #[test]
    fn abandoned_login_expires_after_timeout() {
        let mut queue = LoginQueue::default();
        drop(send_invalid_logins(&mut queue, 0..3));
        assert!(queue.select_next_login(Instant::now()).is_some());
        assert!(queue.select_next_login(Instant::now() + ABANDONED_LOGIN_TIMEOUT).is_none());
    }
}
