//! How many clusters to cut a tree into (Laird et al. 2015).

use std::fmt;
use std::ops::RangeInclusive;

use cohortex_numerics::linkage::{Merge, Tree};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The parameter `clusters`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rule {
    Fixed(usize),
    #[default]
    Gap,
    Paper,
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fixed(count) => count.serialize(serializer),
            Self::Gap => "gap".serialize(serializer),
            Self::Paper => "paper".serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NumberOrName;

        impl de::Visitor<'_> for NumberOrName {
            type Value = Rule;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number of clusters, \"gap\" or \"paper\"")
            }

            fn visit_i64<E: de::Error>(self, count: i64) -> Result<Rule, E> {
                if count > 0 {
                    Ok(Rule::Fixed(count as usize))
                } else {
                    Err(E::invalid_value(de::Unexpected::Signed(count), &self))
                }
            }

            fn visit_u64<E: de::Error>(self, count: u64) -> Result<Rule, E> {
                self.visit_i64(count as i64)
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Rule, E> {
                match name {
                    "gap" => Ok(Rule::Gap),
                    "paper" => Ok(Rule::Paper),
                    _ => Err(E::invalid_value(de::Unexpected::Str(name), &self)),
                }
            }
        }
        deserializer.deserialize_any(NumberOrName)
    }
}

impl JsonSchema for Rule {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "integer", "minimum": 1 }, { "type": "string", "enum": ["gap", "paper"] }] })
    }
}

/// A tree's criteria by order, which is the number of clusters. They are NaN where the tree has no such order.
pub struct Criteria<'a>(pub &'a Tree);

impl Criteria<'_> {
    /// The merge whose undoing gives that many clusters.
    fn merge(&self, order: usize) -> Option<&Merge> {
        self.0.merges.get(self.0.items().checked_sub(order)?)
    }

    pub fn height(&self, order: usize) -> f64 {
        self.merge(order).map_or(f64::NAN, |merge| merge.height)
    }

    pub fn relative_difference(&self, order: usize) -> f64 {
        (self.height(order - 1) - self.height(order)) / self.height(order - 1)
    }

    pub fn separation_density(&self, order: usize) -> f64 {
        let larger_share =
            |merge: &Merge| self.0.size(merge.left).max(self.0.size(merge.right)) as f64 / merge.size as f64;
        self.merge(order).map_or(f64::NAN, larger_share)
    }

    pub fn is_candidate(&self, order: usize) -> bool {
        let own = self.relative_difference(order);
        let neighbours = [order - 1, order + 1].map(|other| self.relative_difference(other));
        !own.is_nan()
            && neighbours.iter().all(|other| other.is_nan() || own > *other)
            && self.separation_density(order) < self.separation_density(order - 1)
    }

    /// None if no order of these has what the rule needs.
    pub fn choose(&self, rule: Rule, orders: RangeInclusive<usize>) -> Option<usize> {
        let best = |allowed: &dyn Fn(usize) -> bool, ahead: usize| {
            let scores = orders
                .clone()
                .filter(|&order| allowed(order))
                .map(|order| (order, self.relative_difference(order + ahead)));
            scores.filter(|(_, score)| !score.is_nan()).min_by(|a, b| b.1.total_cmp(&a.1)).map(|(order, _)| order)
        };
        match rule {
            Rule::Fixed(count) => Some(count).filter(|&count| count <= self.0.items()),
            // The drop at an order measures how long one cluster fewer persists.
            Rule::Gap => best(&|_| true, 1),
            Rule::Paper => best(&|order| self.is_candidate(order), 0).or_else(|| best(&|_| true, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use cohortex_numerics::linkage::{Method, Pairs};

    use super::*;

    #[test]
    fn the_papers_rule_finds_one_cluster_more_than_there_are() {
        let places = [0.0f32, 1.0, 3.0, 4.5, 100.0, 101.2, 102.0, 230.0, 230.5, 400.0];
        let pairs = Pairs::new(10, (1..10).flat_map(|a| (0..a).map(move |b| places[a] - places[b])).collect());
        let tree = Tree::new(&pairs, Method::Single);
        let criteria = Criteria(&tree);
        assert_eq!((criteria.height(2), criteria.separation_density(2)), (169.5, 0.9));
        assert!(
            (criteria.relative_difference(3) - 41.5 / 169.5).abs() < 1e-12 && criteria.relative_difference(2).is_nan()
        );
        assert_eq!((2..=6).filter(|&order| criteria.is_candidate(order)).collect::<Vec<_>>(), [5]);
        assert_eq!([Rule::Gap, Rule::Paper].map(|rule| criteria.choose(rule, 2..=10)), [Some(4), Some(5)]);
        assert_eq!(criteria.choose(Rule::Paper, 2..=4), Some(4));
        assert_eq!([criteria.choose(Rule::Gap, 10..=10), criteria.choose(Rule::Fixed(11), 3..=10)], [None; 2]);
    }
}
