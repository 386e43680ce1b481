//! Generates and verifies file content that storage cannot compress or deduplicate, using less CPU time than the
//! kernel's copy of the data.

/// The increment of SplitMix64: 2^64 divided by the golden ratio.
const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;
const WORD_BYTES: usize = size_of::<u64>();

/// The content of a file: one pseudo-random block, repeated with a different XOR key for each block index.
pub struct DataPattern {
    block: Vec<u64>,
    /// The multiplier that derives a block's key from its index. 0 for a pattern of zeros.
    key_multiplier: u64,
}

/// The output function of SplitMix64. Implemented here because shared files must have the same content in every
/// release, which no random number crate guarantees.
fn mix_bits(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

impl DataPattern {
    /// Creates a pseudo-random pattern with blocks of `block_bytes`.
    pub fn from_seed(seed: u64, block_bytes: u64) -> Self {
        let word_count = (block_bytes / WORD_BYTES as u64).max(1);
        let block = (0..word_count).map(|index| mix_bits(seed.wrapping_add(index.wrapping_mul(GOLDEN_GAMMA))));
        Self { block: block.collect(), key_multiplier: GOLDEN_GAMMA }
    }

    /// Creates a pattern of zeros with blocks of `block_bytes`.
    pub fn with_zeros(block_bytes: u64) -> Self {
        Self { block: vec![0; block_bytes as usize / WORD_BYTES], key_multiplier: 0 }
    }

    /// Fills `chunk` with the content at `offset`, which must be a multiple of the block size.
    pub fn fill_chunk(&self, offset: u64, chunk: &mut [u8]) {
        for (key, block) in self.iter_keys(offset).zip(chunk.chunks_mut(self.get_block_size_bytes())) {
            for (bytes, word) in block.as_chunks_mut().0.iter_mut().zip(&self.block) {
                *bytes = (word ^ key).to_le_bytes();
            }
        }
    }

    /// Returns whether `chunk` equals the content at `offset`, which must be a multiple of the block size.
    pub fn matches_chunk(&self, offset: u64, chunk: &[u8]) -> bool {
        self.iter_keys(offset).zip(chunk.chunks(self.get_block_size_bytes())).all(|(key, block)| {
            let words = block.as_chunks().0.iter().zip(&self.block);
            // The fold has no early exit, so that the compiler can vectorize it.
            words.fold(0, |wrong_bits, (&bytes, word)| wrong_bits | (u64::from_le_bytes(bytes) ^ word ^ key)) == 0
        })
    }

    fn get_block_size_bytes(&self) -> usize {
        WORD_BYTES * self.block.len()
    }

    fn iter_keys(&self, offset: u64) -> impl Iterator<Item = u64> {
        let first_index = offset / self.get_block_size_bytes() as u64;
        (first_index..).map(|index| mix_bits(index.wrapping_mul(self.key_multiplier)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK_BYTES: u64 = 4096;

    fn generate_bytes(seed: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        DataPattern::from_seed(seed, BLOCK_BYTES).fill_chunk(0, &mut bytes);
        bytes
    }

    #[test]
    fn pattern_starts_with_published_splitmix64_sequence() {
        assert_eq!(
            generate_bytes(GOLDEN_GAMMA, 16),
            [0xe220_a839_7b1d_cdaf_u64, 0x6e78_9e6a_a1b9_65f4].map(u64::to_le_bytes).concat()
        );
    }

    #[test]
    fn pattern_compressed_with_zstd_is_not_smaller() {
        // With a multiple of `GOLDEN_GAMMA` as the seed, the words of the block would equal the keys.
        let bytes = generate_bytes(1, 16 << 20);
        assert!(zstd::encode_all(&*bytes, 12).unwrap().len() >= bytes.len());
    }

    #[test]
    fn matches_chunk_detects_flipped_bit_and_wrong_offset() {
        let pattern = DataPattern::from_seed(GOLDEN_GAMMA, BLOCK_BYTES);
        let mut bytes = generate_bytes(GOLDEN_GAMMA, 1 << 20);
        assert!(pattern.matches_chunk(0, &bytes));
        assert!(!pattern.matches_chunk(BLOCK_BYTES, &bytes));
        bytes[777_777] ^= 4;
        assert!(!pattern.matches_chunk(0, &bytes));
    }
}
