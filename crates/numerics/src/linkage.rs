//! Agglomerative hierarchical clustering in O(n²) time (Müllner 2011). Nodes and ties are as in SciPy.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Average,
    Weighted,
    Complete,
    Single,
    Ward,
}

/// The distances among items, each pair once: row by row below the diagonal.
#[derive(Clone, Debug)]
pub struct Pairs {
    items: usize,
    distances: Vec<f32>,
}

fn pair(a: usize, b: usize) -> usize {
    let (row, column) = (a.max(b), a.min(b));
    row * (row - 1) / 2 + column
}

impl Pairs {
    pub fn new(items: usize, distances: Vec<f32>) -> Self {
        assert_eq!(distances.len(), items * items.saturating_sub(1) / 2, "a distance for each pair");
        assert!(distances.iter().all(|distance| distance.is_finite()), "distances are finite");
        Self { items, distances }
    }

    pub fn get(&self, a: usize, b: usize) -> f32 {
        self.distances[pair(a, b)]
    }
}

/// Items are nodes 0 to n - 1, and merge m makes node n + m.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    pub left: usize,
    pub right: usize,
    pub height: f64,
    pub size: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// By rising height.
    pub merges: Vec<Merge>,
}

/// Two items, whose clusters join at a height.
type Link = (usize, usize, f64);

impl Tree {
    pub fn new(pairs: &Pairs, method: Method) -> Self {
        let mut links = match method {
            Method::Single => spanning_tree(pairs),
            Method::Complete => neighbour_chain(pairs, |to, _, _| to[0].max(to[1])),
            Method::Weighted => neighbour_chain(pairs, |to, _, _| 0.5 * (to[0] + to[1])),
            Method::Average => neighbour_chain(pairs, |to, _, [a, b, _]| (a * to[0] + b * to[1]) / (a + b)),
            Method::Ward => neighbour_chain(pairs, |to, between, [a, b, other]| {
                let squares = (other + a) * to[0] * to[0] + (other + b) * to[1] * to[1] - other * between * between;
                (squares / (a + b + other)).sqrt()
            }),
        };
        links.sort_by(|a, b| a.2.total_cmp(&b.2));
        let (mut parents, mut sizes) = ((0..pairs.items).collect::<Vec<_>>(), vec![1; pairs.items]);
        let mut merges = Vec::with_capacity(links.len());
        for (a, b, height) in links {
            let node = parents.len();
            let [a, b] = [a, b].map(|mut at| {
                while parents[at] != at {
                    at = std::mem::replace(&mut parents[at], node);
                }
                parents[at] = node;
                at
            });
            parents.push(node);
            sizes.push(sizes[a] + sizes[b]);
            merges.push(Merge { left: a.min(b), right: a.max(b), height, size: sizes[node] });
        }
        Self { merges }
    }

    pub fn items(&self) -> usize {
        self.merges.len() + 1
    }

    pub fn size(&self, node: usize) -> usize {
        node.checked_sub(self.items()).map_or(1, |merge| self.merges[merge].size)
    }

    /// For each node, the places of its items along the foot of the dendrogram.
    pub fn spans(&self) -> Vec<Range<usize>> {
        let mut spans = vec![0..self.items(); self.items() + self.merges.len()];
        for (index, merge) in self.merges.iter().enumerate().rev() {
            let Range { start, end } = spans[self.items() + index];
            let middle = start + self.size(merge.left);
            (spans[merge.left], spans[merge.right]) = (start..middle, middle..end);
        }
        spans
    }

    /// Each item's cluster once the last `count - 1` merges are undone: from 0, by falling size, then first item.
    pub fn cut(&self, count: usize) -> Vec<usize> {
        let items = self.items();
        let mut tops: Vec<usize> = (0..2 * items - count).collect();
        for (index, merge) in self.merges[..items - count].iter().enumerate().rev() {
            (tops[merge.left], tops[merge.right]) = (tops[items + index], tops[items + index]);
        }
        let (mut by_size, mut ranks, mut next) = (tops[..items].to_vec(), vec![None; tops.len()], 0..);
        by_size.sort_by_key(|&top| std::cmp::Reverse(self.size(top)));
        for top in by_size {
            ranks[top] = ranks[top].or_else(|| next.next());
        }
        tops[..items].iter().map(|&top| ranks[top].expect("ranked above")).collect()
    }

    /// Pearson's r between the pairs' distances and the heights at which they join.
    pub fn cophenetic_correlation(&self, pairs: &Pairs) -> f64 {
        let (spans, mut order) = (self.spans(), vec![0; self.items()]);
        (0..self.items()).for_each(|item| order[spans[item].start] = item);
        let count = pairs.distances.len() as f64;
        let joined = |merge: &Merge| (self.size(merge.left) * self.size(merge.right)) as f64;
        let mean_height = self.merges.iter().map(|merge| joined(merge) * merge.height).sum::<f64>() / count;
        let mean = pairs.distances.iter().map(|&distance| f64::from(distance)).sum::<f64>() / count;
        let spread: f64 = pairs.distances.iter().map(|&distance| (f64::from(distance) - mean).powi(2)).sum();
        let (mut product, mut height_spread) = (0.0, 0.0);
        for merge in &self.merges {
            let others = &order[spans[merge.right].clone()];
            let from = |&a: &usize| others.iter().map(|&b| f64::from(pairs.get(a, b)) - mean).sum::<f64>();
            product += (merge.height - mean_height) * order[spans[merge.left].clone()].iter().map(from).sum::<f64>();
            height_spread += joined(merge) * (merge.height - mean_height).powi(2);
        }
        product / (spread * height_spread).sqrt()
    }
}

/// Prim's algorithm. Each item is linked to the one added before it, which by that height is in its cluster.
fn spanning_tree(pairs: &Pairs) -> Vec<Link> {
    let mut outside: Vec<_> = (1..pairs.items).map(|item| (item, f32::INFINITY)).collect();
    let (mut last, mut links) = (0, Vec::new());
    while !outside.is_empty() {
        outside.iter_mut().for_each(|(item, least)| *least = least.min(pairs.get(last, *item)));
        let nearest = (0..outside.len()).min_by(|&a, &b| outside[a].1.total_cmp(&outside[b].1)).expect("not empty");
        let (item, distance) = outside.remove(nearest);
        links.push((last, item, distance.into()));
        last = item;
    }
    links
}

/// Follows nearest neighbours until two clusters are each other's. `update` gives their union's distance to another
/// cluster, from their distances to it, their distance apart and the three sizes.
fn neighbour_chain(pairs: &Pairs, update: impl Fn([f64; 2], f64, [f64; 3]) -> f64) -> Vec<Link> {
    let mut distances: Vec<f64> = pairs.distances.iter().map(|&distance| distance.into()).collect();
    let (mut active, mut sizes) = ((0..pairs.items).collect::<Vec<_>>(), vec![1.0; pairs.items]);
    let (mut chain, mut links) = (Vec::new(), Vec::new());
    while active.len() > 1 {
        let tip = chain.pop().unwrap_or(active[0]);
        // The cluster before wins a tie, or the chain could run in a circle.
        let before = chain.last().copied();
        let (mut nearest, mut least) =
            before.map_or((tip, f64::INFINITY), |other| (other, distances[pair(tip, other)]));
        for &other in active.iter().filter(|&&other| other != tip) {
            if distances[pair(tip, other)] < least {
                (nearest, least) = (other, distances[pair(tip, other)]);
            }
        }
        if Some(nearest) != before {
            chain.extend([tip, nearest]);
            continue;
        }
        chain.pop();
        let (gone, kept) = (tip.min(nearest), tip.max(nearest));
        active.retain(|&other| other != gone);
        for &other in active.iter().filter(|&&other| other != kept) {
            let to = [distances[pair(gone, other)], distances[pair(kept, other)]];
            distances[pair(kept, other)] = update(to, least, [sizes[gone], sizes[kept], sizes[other]]);
        }
        sizes[kept] += sizes[gone];
        links.push((gone, kept, least));
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nine items, with many tied distances.
    fn pairs() -> Pairs {
        Pairs::new(9, (1..9).flat_map(|a| (0..a).map(move |b| (3 + (a * a + 5 * b + a * b) % 7) as f32)).collect())
    }

    #[test]
    fn trees_are_those_of_scipy() {
        let expected = [
            (Method::Average, [0, 7, 1, 5, 8, 9, 3, 4, 6, 11, 10, 13, 12, 14, 2, 15], 7.0, 0.614551239),
            (Method::Weighted, [0, 7, 1, 5, 8, 9, 3, 4, 6, 11, 10, 13, 2, 14, 12, 15], 7.453125, 0.593014771),
            (Method::Complete, [0, 7, 1, 5, 3, 4, 8, 9, 2, 6, 10, 13, 11, 14, 12, 15], 9.0, 0.517841819),
            (Method::Single, [0, 7, 1, 5, 6, 10, 8, 11, 9, 12, 3, 13, 4, 14, 2, 15], 5.0, 0.432108174),
            (Method::Ward, [0, 7, 1, 5, 3, 4, 8, 9, 2, 6, 10, 13, 12, 14, 11, 15], 9.94907669, 0.554015631),
        ];
        for (method, nodes, root_height, cophenetic) in expected {
            let tree = Tree::new(&pairs(), method);
            let found: Vec<_> = tree.merges.iter().flat_map(|merge| [merge.left, merge.right]).collect();
            assert_eq!(found, nodes, "{method:?}");
            assert!((tree.merges[7].height - root_height).abs() < 1e-8, "{method:?}");
            assert!((tree.cophenetic_correlation(&pairs()) - cophenetic).abs() < 1e-8, "{method:?}");
        }
    }

    #[test]
    fn clusters_count_by_size_then_first_item() {
        let places = [50.0f32, 0.0, 20.0, 21.0, 1.5, 90.0, 91.2, 93.0];
        let pairs = Pairs::new(8, (1..8).flat_map(|a| (0..a).map(move |b| (places[a] - places[b]).abs())).collect());
        let tree = Tree::new(&pairs, Method::Average);
        assert_eq!(tree.cut(4), [3, 1, 2, 2, 1, 0, 0, 0]);
        assert_eq!((tree.cut(1), tree.cut(8)), (vec![0; 8], (0..8).collect()));
    }
}
