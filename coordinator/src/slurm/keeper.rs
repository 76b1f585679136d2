//! Tells the fleet what the coordinator and Slurm see, and does what it decides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::oneshot;

use super::Parting;
use super::answers::Refusal;
use super::commands::{Complaint, Job, Slurm};
use super::file::ClusterFile;
use super::fleet::{Fleet, How, Loss};
use super::folder::{self, Folder};
use super::script::{self, SETUP_FAILED};
use super::sizing::Demand;
use crate::{Coordinator, Stop, View};

/// Nothing is submitted before a first poll has worked, so that one is tried again sooner.
const FIRST_POLL_RETRY: Duration = Duration::from_secs(10);
const LOG_CHECK: Duration = Duration::from_secs(3);
const RELEASE_TRIES: u32 = 3;
const GOODBYE: Duration = Duration::from_secs(3);

/// Ends that are the cluster's doing or the user's, or a worker's own after it had nothing to do.
const BLAMELESS: [&str; 4] = ["CANCELLED", "PREEMPTED", "NODE_FAIL", "COMPLETED"];
/// How a log shows the same, where the state is not to be had.
const BLAMELESS_IN_LOG: [&str; 2] = ["CANCELLED AT", "connected worker="];

pub struct Keeper<'a> {
    coordinator: Coordinator,
    file: &'a ClusterFile,
    folder: Folder,
    slurm: Slurm,
    fleet: Fleet<'a>,
    began: Instant,
    next_poll: Duration,
    next_log_check: Duration,
    /// Why the last poll failed.
    silence: Option<Complaint>,
    has_variables: bool,
}

impl<'a> Keeper<'a> {
    pub fn new(coordinator: Coordinator, file: &'a ClusterFile, folder: Folder) -> Self {
        Self {
            fleet: Fleet::new(file, format!("cohortex-{}-", folder.id)),
            slurm: Slurm::new(file),
            began: Instant::now(),
            next_poll: Duration::ZERO,
            next_log_check: Duration::ZERO,
            silence: None,
            has_variables: false,
            coordinator,
            file,
            folder,
        }
    }

    pub async fn keep(mut self, mut stopped: oneshot::Receiver<Parting>) {
        let mut views = self.coordinator.view();
        // While the database is away no view comes, and so no job is submitted or blamed.
        let parting = loop {
            tokio::select! {
                biased;
                parting = &mut stopped => break parting,
                changed = views.changed() => if changed.is_err() { break stopped.await },
            }
            let view = views.borrow_and_update().clone();
            self.turn(&view).await;
        };
        if parting != Ok(Parting::Leave) {
            self.release().await;
        }
    }

    async fn turn(&mut self, view: &View) {
        let now = self.began.elapsed();
        self.fleet.see_demand(&self.demands(view), now);
        let connected = view.workers.iter().filter(|worker| worker.connected);
        let workers = connected.map(|worker| (worker.slurm_job.clone(), worker.tasks > 0)).collect();
        let mut losses = self.fleet.see_workers(&workers, now);
        if now >= self.next_poll && self.fleet.needs_polling() {
            losses.extend(self.poll(view, now).await);
            losses.extend(self.fleet.see_workers(&workers, now));
        }
        if now >= self.next_log_check {
            self.next_log_check = now + LOG_CHECK;
            losses.extend(self.deaths_in_logs());
        }
        self.coordinator.set_allocations(self.fleet.allocations());
        if self.coordinator.active_runs().is_empty() {
            if self.cancel_all().await.is_err() {
                // The next poll that works brings back those that live.
                self.fleet.all_cancelled();
            }
            return;
        }
        let (cancelled, hung) = self.fleet.cancellations(now);
        for (name, only_if_pending) in cancelled {
            if let Err(complaint) = self.slurm.cancel(&name, only_if_pending).await {
                tracing::warn!("cannot cancel the Slurm job {name}: {complaint}");
            }
        }
        losses.extend(hung);
        if !losses.is_empty() {
            return self.judge(losses, view).await;
        }
        // One a turn, so that each is decided on a fresh view.
        if let Some(pool) = self.fleet.next_submission()
            && let Err(error) = self.submit(pool, view).await
        {
            self.fleet.hold(pool, format!("{error:#}"), false);
        }
        let silence = self.silence.iter().map(|complaint| format!("Slurm does not answer: {complaint}"));
        self.coordinator.set_delays(self.fleet.reasons().into_iter().chain(silence).collect());
    }

    /// The ready tasks of all runs, by their needs.
    fn demands(&self, view: &View) -> Vec<Demand> {
        let mut merged = BTreeMap::new();
        for ready in &view.ready {
            let Some(pool) = self.file.pool_for(&ready.needs) else { continue };
            let count = ready.count as u64 * if ready.alone { self.file.pools[pool].slots(&ready.needs) } else { 1 };
            let seconds = ready.seconds.or(ready.needs.seconds.map(|limit| limit as f64)).unwrap_or(1.0);
            let (all, total) = merged.entry(ready.needs).or_insert((0, 0.0));
            *all += count;
            *total += count as f64 * seconds;
        }
        merged
            .into_iter()
            .map(|(needs, (count, total))| Demand { needs, count, seconds: total / count as f64 })
            .collect()
    }

    /// A poll that fails says nothing about any job.
    async fn poll(&mut self, view: &View, now: Duration) -> Vec<Loss> {
        let queue = self.slurm.queue().await;
        let is_first = queue.is_err() && !self.fleet.has_seen_the_queue();
        self.next_poll =
            self.began.elapsed() + if is_first { self.file.poll.min(FIRST_POLL_RETRY) } else { self.file.poll };
        self.silence = queue.as_ref().err().cloned();
        if let Some(complaint) = self.silence.as_ref().filter(|complaint| complaint.is_not_installed()) {
            (0..self.file.pools.len()).for_each(|pool| self.give_up(pool, view, complaint.to_string()));
        }
        queue.map(|queue| self.fleet.see_queue(&queue, now)).unwrap_or_default()
    }

    fn deaths_in_logs(&mut self) -> Vec<Loss> {
        let has_died = |name: &String| self.folder.tail(name).is_some_and(|log| log.contains(SETUP_FAILED));
        let dead: Vec<_> = self.fleet.on_their_way().map(|pilot| pilot.name.clone()).filter(has_died).collect();
        dead.iter().filter_map(|name| self.fleet.see_death(name)).collect()
    }

    async fn submit(&mut self, index: usize, view: &View) -> Result<()> {
        if !self.has_variables {
            self.folder.write_variables(false)?;
            self.has_variables = true;
        }
        let pool = &self.file.pools[index];
        let worker = script::worker(pool, self.folder.program()?, &self.coordinator.state().worker_access());
        let script = script::script(pool, &self.folder.variables(false), &worker);
        let name = self.fleet.enlist(index, folder::random());
        let log = self.folder.log(&name);
        let job = Job { pool, name: &name, folder: self.file.folder(), log: &log, script: &script, flags: &[] };
        match self.slurm.submit(&job).await {
            Ok(id) => {
                tracing::info!("submitted the Slurm job {id}");
                self.fleet.accepted(id);
            }
            Err(complaint) => {
                let refusal = complaint.refusal();
                self.fleet.refused(index, refusal, complaint.0.lines().next().unwrap_or_default().to_owned());
                if matches!(refusal, Refusal::Mistake(_)) || refusal == Refusal::Unknown && self.fleet.strike(index) {
                    self.give_up(index, view, complaint.explained(self.file, pool));
                }
            }
        }
        Ok(())
    }

    /// Counts against their pools the losses that will probably happen again.
    async fn judge(&mut self, losses: Vec<Loss>, view: &View) {
        let unexplained = losses.iter().filter(|loss| loss.how == How::Ended(None));
        let ids: Vec<_> = unexplained.filter_map(|loss| loss.pilot.id.as_deref()).collect();
        let endings = if ids.is_empty() { Vec::new() } else { self.slurm.endings(&ids).await };
        let endings: BTreeMap<_, _> = ids.into_iter().zip(endings).collect();
        for Loss { pilot, how } in &losses {
            let (Some(pool), Some(id)) = (pilot.pool, &pilot.id) else { continue };
            let log = self.folder.tail(&pilot.name);
            let log_has = |sign: &&str| log.as_ref().is_some_and(|log| log.contains(sign));
            let what = match how {
                How::Ended(state) => match state.as_ref().or_else(|| endings.get(id.as_str())?.as_ref()) {
                    Some(state) if BLAMELESS.contains(&state.as_str()) => continue,
                    None if BLAMELESS_IN_LOG.iter().any(log_has) => continue,
                    Some(state) => format!("ended as {state} before its worker connected"),
                    None => "ended before its worker connected".into(),
                },
                How::SetupFailed => "ended before its worker started".into(),
                How::NeverConnected => "ran for half an hour without its worker connecting".into(),
                How::TookNoTask => "started a worker that could take none of the waiting tasks".into(),
            };
            let path = self.folder.log(&pilot.name);
            let evidence = match log.filter(|log| !log.is_empty()) {
                Some(log) if log.contains("no coordinator answers") => format!(
                    "The node cannot reach the coordinator: set `host` or `ports` in {}, or use `--as-job`. Its log \
                     ends:\n{log}",
                    self.file.path.display()
                ),
                Some(log) => format!("Its log, {}, ends:\n{log}", path.display()),
                None => {
                    format!("It wrote nothing to {}; is that folder on storage that the nodes share?", path.display())
                }
            };
            tracing::warn!("the Slurm job {id} {what}; see {}", path.display());
            if self.fleet.strike(pool) {
                self.give_up(
                    pool,
                    view,
                    format!("no more jobs are submitted, as the Slurm job {id} {what}. {evidence}"),
                );
            }
        }
    }

    /// Fails the runs that wait for this pool.
    fn give_up(&self, pool: usize, view: &View, message: String) {
        let waiting = view.ready.iter().filter(|ready| self.file.pool_for(&ready.needs) == Some(pool));
        for run in waiting.map(|ready| ready.run).collect::<BTreeSet<_>>() {
            self.coordinator.stop_run(run, Stop::Failed(message.clone()));
        }
    }

    async fn cancel_all(&mut self) -> Result<(), Complaint> {
        let jobs: Vec<_> = self.fleet.live().map(|pilot| (pilot.id.as_deref(), pilot.name.as_str())).collect();
        self.slurm.cancel_all(&jobs).await?;
        self.fleet.all_cancelled();
        if std::mem::take(&mut self.has_variables) {
            self.folder.remove_variables(false);
        }
        Ok(())
    }

    async fn release(&mut self) {
        // A run that ends at once must still release what an earlier one left.
        if !self.fleet.has_seen_the_queue()
            && let Ok(queue) = self.slurm.queue().await
        {
            self.fleet.see_queue(&queue, self.began.elapsed());
        }
        for tries in 1..=RELEASE_TRIES {
            match self.cancel_all().await {
                Ok(()) => break,
                Err(_) if tries < RELEASE_TRIES => tokio::time::sleep(Duration::from_secs(2)).await,
                Err(complaint) => tracing::warn!("cannot cancel the Slurm jobs; they will end when idle: {complaint}"),
            }
        }
        self.folder.remove_variables(false);
        // Workers that can say goodbye end at once.
        let mut views = self.coordinator.view();
        let all_left =
            views.wait_for(|view| view.workers.iter().all(|worker| !worker.connected || worker.slurm_job.is_empty()));
        tokio::time::timeout(GOODBYE, all_left).await.ok();
    }
}
