//! Ranks keys by the sum of their weights.

use std::collections::BTreeMap;

/// Sums the weights of each key, and returns the keys by descending sum. Keys with equal sums are in ascending order.
pub fn rank_by_weight<K: Ord>(weighted_keys: impl IntoIterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut sums = BTreeMap::new();
    for (key, weight) in weighted_keys {
        *sums.entry(key).or_insert(0.0) += weight;
    }
    let mut ranking = Vec::from_iter(sums);
    ranking.sort_by(|(_, left), (_, right)| right.total_cmp(left));
    ranking
}

/// Returns the first key of `rank_by_weight`.
pub fn find_heaviest<K: Ord>(weighted_keys: impl IntoIterator<Item = (K, f64)>) -> Option<K> {
    rank_by_weight(weighted_keys).into_iter().next().map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_of_equal_keys_are_summed_and_ties_keep_key_order() {
        let weighted_keys = [("c", 2.0), ("b", 1.5), ("a", 2.0), ("b", 1.5)];
        assert_eq!(rank_by_weight(weighted_keys), [("b", 3.0), ("a", 2.0), ("c", 2.0)]);
        assert_eq!(find_heaviest(weighted_keys), Some("b"));
    }
}
