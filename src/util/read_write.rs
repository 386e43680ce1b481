//! A pair of values, one for reads and one for writes.

use std::ops::{Add, AddAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One value for reads and one for writes. Serializes as the array `[read, write]`, which the stored formats use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadWrite<T> {
    /// The value for reads.
    pub read: T,
    /// The value for writes.
    pub write: T,
}

impl<T> ReadWrite<T> {
    /// Creates a pair from its `read` and `write` values.
    pub const fn new(read: T, write: T) -> Self {
        Self { read, write }
    }

    /// Returns a `ReadWrite` of references to `read` and `write`.
    pub fn as_ref(&self) -> ReadWrite<&T> {
        ReadWrite { read: &self.read, write: &self.write }
    }

    /// Applies `function` to the read value and then to the write value.
    pub fn map<U>(self, mut function: impl FnMut(T) -> U) -> ReadWrite<U> {
        ReadWrite { read: function(self.read), write: function(self.write) }
    }

    /// Combines the read values of `self` and `other` with `function`, and likewise the write values.
    pub fn zip_with<U, V>(self, other: ReadWrite<U>, mut function: impl FnMut(T, U) -> V) -> ReadWrite<V> {
        ReadWrite { read: function(self.read, other.read), write: function(self.write, other.write) }
    }

    /// Returns each value with its label, `"read"` or `"write"`.
    pub fn into_labelled(self) -> [(&'static str, T); 2] {
        [("read", self.read), ("write", self.write)]
    }
}

impl<T: Add<Output = T>> ReadWrite<T> {
    /// Returns `read + write`.
    pub fn get_total(self) -> T {
        self.read + self.write
    }
}

impl<T: Add<Output = T>> Add for ReadWrite<T> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip_with(other, T::add)
    }
}

impl<T: AddAssign> AddAssign for ReadWrite<T> {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.write += other.write;
    }
}

impl<T: Serialize> Serialize for ReadWrite<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.read, &self.write).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ReadWrite<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (read, write) = Deserialize::deserialize(deserializer)?;
        Ok(Self { read, write })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serialized_form_is_array_of_read_then_write() {
        assert_eq!(serde_json::to_string(&ReadWrite::new(1, 2)).unwrap(), "[1,2]");
        assert_eq!(serde_json::from_str::<ReadWrite<u64>>("[1,2]").unwrap(), ReadWrite { read: 1, write: 2 });
    }

    #[test]
    fn addition_keeps_reads_and_writes_separate() {
        let mut sum = ReadWrite::new(1, 20) + ReadWrite::new(2, 30);
        sum += ReadWrite::new(4, 40);
        assert_eq!(sum.into_labelled(), [("read", 7), ("write", 90)]);
        assert_eq!(sum.get_total(), 97);
    }
}
