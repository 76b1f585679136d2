//! Which categories imply which.

use std::collections::{BTreeMap, BTreeSet};

use cohortex_formats::table::Table;
use cohortex_task::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// Each category's parents.
#[derive(Default, Serialize, Deserialize)]
pub struct Taxonomy(BTreeMap<String, BTreeSet<String>>);

/// The names in a cell.
pub fn names_in(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(',').map(str::trim).filter(|name| !name.is_empty() && *name != "n/a")
}

impl Taxonomy {
    pub fn of(table: &Table) -> Result<Self> {
        let mut taxonomy = Self::default();
        for (row, (child, parents)) in table.column("child")?.iter().zip(table.column("parent")?.iter()).enumerate() {
            ensure!(!child.is_empty() || parents.is_empty(), "{}: `{parents}` has no `child`", table.place(row));
            taxonomy.0.entry(child.trim().into()).or_default().extend(names_in(parents).map(String::from));
        }
        if let Some(cycle) = taxonomy.cycle() {
            bail!("{} has a cycle: {} → {}; remove one of these rows", table.file(), cycle.join(" → "), cycle[0]);
        }
        Ok(taxonomy)
    }

    fn parents<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.0.get(name).into_iter().flatten().map(String::as_str)
    }

    /// Categories of which each is a child of the next, and the last of the first.
    fn cycle(&self) -> Option<Vec<&str>> {
        // A name maps to whether all its ancestors have been searched.
        let mut seen = BTreeMap::new();
        for start in self.0.keys().map(String::as_str) {
            let mut path = vec![(start, self.parents(start))];
            seen.entry(start).or_insert(false);
            while let Some((name, parents)) = path.last_mut() {
                match parents.next().map(|parent| (parent, seen.get(parent))) {
                    Some((_, Some(true))) => {}
                    Some((parent, Some(false))) => {
                        return Some(path.iter().map(|step| step.0).skip_while(|&name| name != parent).collect());
                    }
                    Some((parent, None)) => {
                        seen.insert(parent, false);
                        path.push((parent, self.parents(parent)));
                    }
                    None => {
                        seen.insert(*name, true);
                        path.pop();
                    }
                }
            }
        }
        None
    }

    /// The labels and all their ancestors.
    pub fn implied<'a>(&'a self, labels: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
        let (mut implied, mut waiting) = (BTreeSet::new(), Vec::from_iter(labels));
        while let Some(name) = waiting.pop() {
            if implied.insert(name) {
                waiting.extend(self.parents(name));
            }
        }
        implied
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taxonomy(rows: &str) -> Result<Taxonomy> {
        Taxonomy::of(&Table::parse(format!("child\tparent\n{rows}").as_bytes(), "taxonomy.tsv")?)
    }

    #[test]
    fn two_paths_to_one_ancestor_are_no_cycle() {
        let taxonomy = taxonomy("dog\tpet\ndog\tcanine\npet\tanimal\ncanine\tanimal\n").unwrap();
        assert_eq!(Vec::from_iter(taxonomy.implied(names_in("dog, car"))), ["animal", "canine", "car", "dog", "pet"]);
    }

    #[test]
    fn a_cycle_is_named_without_what_leads_to_it() {
        let message = |rows| taxonomy(rows).err().unwrap().to_string();
        assert!(message("a\tb\nb\tc\nc\td\nd\tb\n").contains("taxonomy.tsv has a cycle: b → c → d → b;"));
        assert!(message("a\ta\n").contains("a → a"));
    }
}
