//! The classes of request, and a container with one value for each class.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};
use strum::{EnumCount, VariantArray};

/// The class of a request. Requests of one class and size have one baseline latency. Serializes as its discriminant,
/// which `baselines.json` stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumCount, VariantArray)]
#[serde(into = "usize", try_from = "usize")]
pub enum OpClass {
    /// A request that reads data.
    Read = 0,
    /// A request that writes data, and that a server may acknowledge from its cache.
    Write = 1,
    /// A request that transfers no file data, such as an open, a stat or a size request.
    Metadata = 2,
    /// A write that a server acknowledges only after a commit.
    SyncWrite = 3,
    /// A request to commit earlier writes: `ost_sync`, `mds_sync` or NFS `COMMIT`.
    Flush = 4,
}

impl From<OpClass> for usize {
    fn from(op_class: OpClass) -> Self {
        op_class as Self
    }
}

impl TryFrom<usize> for OpClass {
    type Error = String;

    fn try_from(index: usize) -> Result<Self, String> {
        let op_class = Self::VARIANTS.get(index).copied();
        op_class.ok_or_else(|| format!("operation class is {index}, expected less than {}", Self::COUNT))
    }
}

/// One value for each [`OpClass`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerOpClass<T> {
    /// The value for `OpClass::Read`.
    pub read: T,
    /// The value for `OpClass::Write`.
    pub write: T,
    /// The value for `OpClass::Metadata`.
    pub metadata: T,
    /// The value for `OpClass::SyncWrite`.
    pub sync_write: T,
    /// The value for `OpClass::Flush`.
    pub flush: T,
}

impl<T> Index<OpClass> for PerOpClass<T> {
    type Output = T;

    fn index(&self, op_class: OpClass) -> &T {
        match op_class {
            OpClass::Read => &self.read,
            OpClass::Write => &self.write,
            OpClass::Metadata => &self.metadata,
            OpClass::SyncWrite => &self.sync_write,
            OpClass::Flush => &self.flush,
        }
    }
}

impl<T> IndexMut<OpClass> for PerOpClass<T> {
    fn index_mut(&mut self, op_class: OpClass) -> &mut T {
        match op_class {
            OpClass::Read => &mut self.read,
            OpClass::Write => &mut self.write,
            OpClass::Metadata => &mut self.metadata,
            OpClass::SyncWrite => &mut self.sync_write,
            OpClass::Flush => &mut self.flush,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn op_class_serializes_as_released_discriminant() {
        assert_eq!(serde_json::to_string(OpClass::VARIANTS).unwrap(), "[0,1,2,3,4]");
        assert_eq!(serde_json::from_str::<OpClass>("2").unwrap(), OpClass::Metadata);
        assert!(serde_json::from_str::<OpClass>("5").is_err());
    }
}
