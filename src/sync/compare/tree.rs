//! Sums over a set of digests, by which two sites find where their sets differ.
//!
//! A digest's leading bits choose its leaf. Sums can be built in any order, and since an object's
//! digest covers its version and contents, neither a sum nor a place says anything of a key.

const BITS_PER_LEVEL: u32 = 4;
const FANOUT: u32 = 1 << BITS_PER_LEVEL;
const LEVELS: u32 = 4;
const LEAVES: u32 = FANOUT.pow(LEVELS);
/// Nodes are numbered level by level, from the root at 0.
const FIRST_LEAF: u32 = (LEAVES - 1) / (FANOUT - 1);
/// Their sums fit in one answer.
const NODES_PER_QUESTION: usize = 8192;

pub struct Tree(Vec<u64>);

impl Default for Tree {
    fn default() -> Self {
        Self(vec![0; (FIRST_LEAF + LEAVES) as usize])
    }
}

impl Tree {
    pub fn leaf_of(digest: u64) -> u16 {
        (digest >> (u64::BITS - LEVELS * BITS_PER_LEVEL)) as u16
    }

    pub fn add(&mut self, digest: u64) {
        let leaf = FIRST_LEAF + u32::from(Self::leaf_of(digest));
        for node in std::iter::successors(Some(leaf), |node| Some(node.checked_sub(1)? / FANOUT)) {
            self.0[node as usize] = self.0[node as usize].wrapping_add(digest);
        }
    }

    /// The answer to a [`Descent::question`].
    pub fn sums(&self, nodes: &[u32]) -> Vec<u64> {
        nodes.iter().map(|&node| self.sum(node)).collect()
    }

    fn sum(&self, node: u32) -> u64 {
        self.0.get(node as usize).copied().unwrap_or(0)
    }
}

/// A search of a peer's tree for the leaves in which ours may hold a digest that it does not.
pub struct Descent<'a> {
    own: &'a Tree,
    open: Vec<u32>,
    leaves: Vec<u16>,
}

impl<'a> Descent<'a> {
    pub fn new(own: &'a Tree) -> Self {
        Self { own, open: vec![0], leaves: Vec::new() }
    }

    /// The nodes whose sums are needed next; `None` when the search is over.
    pub fn question(&self) -> Option<&[u32]> {
        self.open.chunks(NODES_PER_QUESTION).next()
    }

    /// Takes the peer's sums for the last question. One that is left out counts as different.
    pub fn answer(&mut self, sums: &[u64]) {
        let asked: Vec<u32> = self.open.drain(..self.open.len().min(NODES_PER_QUESTION)).collect();
        for (index, node) in asked.into_iter().enumerate() {
            if sums.get(index) == Some(&self.own.sum(node)) {
                continue;
            }
            match node.checked_sub(FIRST_LEAF) {
                Some(leaf) => self.leaves.push(leaf as u16),
                None => {
                    let children = node * FANOUT + 1..=(node + 1) * FANOUT;
                    self.open.extend(children.filter(|&child| self.own.sum(child) != 0));
                }
            }
        }
    }

    /// The leaves that differ, in order.
    pub fn finish(self) -> Vec<u16> {
        self.leaves
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The leaves found, and how many sums that took.
    fn descend(own: &[u64], peer: &[u64]) -> (Vec<u16>, usize) {
        let [own, peer] = [own, peer].map(|digests| {
            let mut tree = Tree::default();
            digests.iter().for_each(|&digest| tree.add(digest));
            tree
        });
        let (mut descent, mut asked) = (Descent::new(&own), 0);
        while let Some(nodes) = descent.question() {
            asked += nodes.len();
            descent.answer(&peer.sums(nodes));
        }
        (descent.finish(), asked)
    }

    fn leaves(digests: &[u64]) -> Vec<u16> {
        let leaves = digests.iter().map(|&digest| Tree::leaf_of(digest));
        leaves.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    #[test]
    fn traffic_follows_the_difference() {
        let mut random = fastrand::Rng::with_seed(1);
        let all: Vec<u64> = (0..50_000).map(|_| random.u64(..)).chain([1, u64::MAX]).collect();
        let reversed: Vec<u64> = all.iter().rev().copied().collect();
        assert_eq!(descend(&all, &reversed), (vec![], 1));

        let (found, asked) = descend(&all, &reversed[10..]);
        assert_eq!(found, leaves(&reversed[..10]));
        assert!(asked <= 1 + 10 * (FANOUT * LEVELS) as usize, "{asked}");

        assert_eq!(descend(&all, &[]).0, leaves(&all));
        assert!(descend(&[], &all).0.is_empty());
    }
}
