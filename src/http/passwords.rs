//! Checks passwords one at a time, caches the results, and limits the CPU time of failed checks.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::Notify;

use super::login_queue::{LoginAttempt, LoginDigest, LoginQueue};

/// After a failed check, the checker sleeps for this multiple of the check's CPU time. Failed checks thus use at most
/// 20% of a core, and a login queued after 24 invalid logins at bcrypt cost 10 completes within a 10 s scrape timeout.
const PAUSE_FACTOR: u32 = 4;
const MAX_CACHED_RESULTS: usize = 1024;
/// bcrypt ignores all bytes of a password after the first 72.
const MAX_PASSWORD_BYTES: usize = 72;

/// Verifies logins against bcrypt hashes.
#[derive(Default)]
pub struct PasswordChecker {
    /// Whether each login was correct. The cache avoids one bcrypt computation per scrape. Failed logins are cached
    /// too, because a scraper with an outdated password repeats the same login.
    results: Mutex<BTreeMap<LoginDigest, bool>>,
    queue: Mutex<LoginQueue>,
    login_queued: Notify,
}

struct PasswordCheckResult {
    is_correct: bool,
    cpu_time: Duration,
}

impl PasswordChecker {
    /// Returns whether `password` matches the bcrypt hash of `user_name` in `password_hashes`. On a cache miss, the
    /// future completes only while [`Self::run_password_checks`] is running.
    pub async fn verify_login(
        &self,
        password_hashes: &BTreeMap<String, String>,
        user_name: &str,
        password: &[u8],
        client_address: IpAddr,
    ) -> bool {
        let user_hash = password_hashes.get(user_name);
        let digest_input =
            [user_hash.map_or(&[][..], String::as_bytes), b":", user_name.as_bytes(), b":", password].concat();
        let digest = digest(&SHA256, &digest_input)
            .as_ref()
            .try_into()
            .expect("the SHA-256 digest should have the 32 bytes of a LoginDigest");
        if let Some(&is_correct) = self.results.lock().get(&digest) {
            return is_correct;
        }
        let login = LoginAttempt {
            digest,
            password: password[..password.len().min(MAX_PASSWORD_BYTES)].into(),
            bcrypt_hash: user_hash.or(password_hashes.values().next()).cloned().unwrap_or_default(),
            is_known_user: user_hash.is_some(),
        };
        let mut result_receiver = self.queue.lock().enqueue_login(login, client_address, Instant::now());
        self.login_queued.notify_one();
        result_receiver.changed().await.is_ok() && *result_receiver.borrow()
    }

    /// Checks the queued logins, and never returns. The checks run outside the request tasks, so a result is cached
    /// even if its client has disconnected.
    pub async fn run_password_checks(&self) {
        loop {
            let Some(login) = self.queue.lock().select_next_login(Instant::now()) else {
                self.login_queued.notified().await;
                continue;
            };
            let digest = login.digest;
            let result = tokio::task::spawn_blocking(move || check_password(&login)).await;
            let result = result.unwrap_or(PasswordCheckResult { is_correct: false, cpu_time: Duration::ZERO });
            self.cache_result(digest, result.is_correct);
            self.queue.lock().finish_check(&digest, result.is_correct);
            if !result.is_correct {
                tokio::time::sleep(result.cpu_time * PAUSE_FACTOR).await;
            }
        }
    }

    fn cache_result(&self, digest: LoginDigest, is_correct: bool) {
        let mut results = self.results.lock();
        if results.len() >= MAX_CACHED_RESULTS {
            // A failed login evicts only failed logins. A correct login evicts all entries, which bounds the cache.
            results.retain(|_, &mut was_correct| was_correct && !is_correct);
        }
        results.insert(digest, is_correct);
    }
}

fn check_password(login: &LoginAttempt) -> PasswordCheckResult {
    // Measure thread CPU time: wall-clock time includes run-queue delay, which would extend the sleep under load.
    let get_cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let start_cpu_time = get_cpu_time();
    let is_correct = bcrypt::verify(&login.password, &login.bcrypt_hash).unwrap_or(false) && login.is_known_user;
    PasswordCheckResult { is_correct, cpu_time: get_cpu_time().saturating_sub(start_cpu_time) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn login_longer_than_bcrypt_limit_is_verified_and_unknown_user_is_rejected() {
        let password = [b'x'; 100];
        let password_hashes = BTreeMap::from([("alice".to_owned(), bcrypt::hash(password, 4).unwrap())]);
        let checker = PasswordChecker::default();
        let verify_login =
            |user, password| checker.verify_login(&password_hashes, user, password, [192, 0, 2, 1].into());
        let logins = async {
            [
                verify_login("alice", &password).await,
                verify_login("alice", &password[..71]).await,
                verify_login("bob", &password).await,
            ]
        };
        tokio::select! {
            results = logins => assert_eq!(results, [true, false, false]),
            () = checker.run_password_checks() => unreachable!("run_password_checks should never return"),
        }
    }

    #[test]
    fn cache_full_of_wrong_passwords_keeps_correct_login() {
        let checker = PasswordChecker::default();
        checker.cache_result([0xff; 32], true);
        for index in 0..3000u16 {
            let mut digest = [0; 32];
            digest[..2].copy_from_slice(&index.to_le_bytes());
            checker.cache_result(digest, false);
        }
        let results = checker.results.lock();
        assert!(results.len() <= MAX_CACHED_RESULTS);
        assert!(results[&[0xff; 32]]);
    }
}
