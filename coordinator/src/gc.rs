//! Freeing what no recorded or running run needs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use cohortex_proto::{Collected, Retention};
use cohortex_store::StoreError;
use cohortex_task::{Blob, Home};

use crate::Coordinator;
use crate::db::Spared;
use crate::record::Record;

/// While tasks run, the store's clock may differ from ours by this much.
const CLOCK_MARGIN: f64 = 3600.0;

impl Coordinator {
    pub(crate) fn collect_garbage(&self, Retention { keep, dry_run }: Retention) -> Result<Collected> {
        let (store, began) = (self.store(), cohortex_proto::now());
        let oldest_lease = self.0.view.borrow().oldest_lease;
        let busy = oldest_lease.is_some() || !self.active_runs().is_empty();
        // Listed first: whatever is stored from here on cannot be taken for garbage.
        let mut objects = store.list()?;
        let active_before: Vec<_> = self.0.active.lock().unwrap().values().cloned().collect();

        let (mut runs, mut forgotten, mut seen) = (HashSet::new(), Vec::new(), HashMap::new());
        let (mut nodes, mut blobs) = (HashSet::new(), Vec::<Blob>::new());
        for run in self.wait(self.database().runs(i64::MAX))? {
            let newer: &mut u32 = seen.entry(run.submission.path).or_default();
            *newer += 1;
            if keep.is_some_and(|keep| *newer > keep) && !run.status.is_running() {
                forgotten.push(run.status.run);
                continue;
            }
            runs.insert(run.status.run);
            let grid = run.status.grid.map(|grid| grid.blob()).transpose()?;
            blobs.extend(grid.filter(|grid| matches!(grid.home, Home::Store)));
            let Some(blob) = run.record.map(|record| record.blob()).transpose()? else { continue };
            let unreadable = || {
                format!("what run {} needs is unknown, so nothing was freed; `--keep` can forget it", run.status.run)
            };
            let record = Record::decode(&store.read(&blob).with_context(unreadable)?)?;
            nodes.extend(record.keys);
            blobs.extend(
                record
                    .files
                    .into_iter()
                    .map(|file| file.blob)
                    .chain([blob])
                    .filter(|blob| matches!(blob.home, Home::Store)),
            );
        }
        let active =
            || active_before.iter().cloned().chain(self.0.active.lock().unwrap().values().cloned()).collect::<Vec<_>>();
        let nodes =
            || active().iter().flat_map(|run| run.nodes.lock().unwrap().clone()).chain(nodes.iter().copied()).collect();
        let (attempts, committed) =
            self.wait(self.database().forget(&forgotten, &Spared { runs, nodes: &nodes, dry_run }))?;
        blobs.extend(committed.into_iter().chain(active().iter().flat_map(|run| run.blobs.lock().unwrap().clone())));

        let mut needed = HashSet::new();
        for blob in &blobs {
            needed.insert(blob.digest);
            match store.pieces(blob) {
                Err(StoreError::Damaged(_)) => {}
                pieces => needed.extend(pieces?.iter()),
            }
        }
        // A running task's blobs are named nowhere until it commits.
        let settled = UNIX_EPOCH + Duration::from_secs_f64(oldest_lease.unwrap_or(began) - CLOCK_MARGIN);
        objects.retain(|object| !needed.contains(&object.name) && (!busy || object.modified < settled));
        let bytes = objects.iter().map(|object| object.size).sum();
        let mut collected = Collected { runs: forgotten.len() as u64, attempts, objects: objects.len() as u64, bytes };
        if !dry_run {
            store.delete(objects.into_iter().map(|object| object.name).collect())?;
            collected.bytes += store.sweep(Duration::from_secs_f64(if busy { CLOCK_MARGIN } else { 0.0 }));
        }
        Ok(collected)
    }
}
