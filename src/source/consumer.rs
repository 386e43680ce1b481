//! Identifies who issues storage requests: a job, user, service, container or Lustre client.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

/// The type of a consumer. The variant names are a public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ConsumerKind {
    /// A batch job, by its job ID.
    Job,
    /// The login sessions of a user, by UID.
    User,
    /// A systemd unit, by its name.
    Service,
    /// A container or a virtual machine, by its ID.
    Container,
    /// A Lustre client, by its NID.
    Client,
}

/// The identity of a consumer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId {
    /// The type of the consumer.
    pub kind: ConsumerKind,
    /// The identifier of the consumer, which is outside text.
    pub name: Arc<str>,
}
