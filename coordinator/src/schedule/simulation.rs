//! A real plan, dispatcher and database under seeded faults, then calm. The result must be the undisturbed one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use bytes::Bytes;
use cohortex_proto::*;
use cohortex_store::RawReader;
use cohortex_study::{Study, StudyText};
use cohortex_task::*;
use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use serde::{Deserialize, Serialize};

use super::Scheduler;
use crate::db::Database;
use crate::dispatch::{Dispatcher, Event, WorkerEvent};
use crate::drive::Mail;
use crate::plan::{Plan, Shelf};

const LEASE: f64 = 10.0;
const SUBJECTS: u64 = 6;
const DRAWS: u64 = 12;
const TASKS: i64 = (SUBJECTS * (1 + DRAWS / 2) + 1) as i64;

/// Stands for every job. Simulated workers answer with a digest of what they were given.
#[derive(Serialize, Deserialize)]
struct Mix<T>(T);

impl<T: Serialize + serde::de::DeserializeOwned + 'static> Job for Mix<T> {
    const OP: &str = "mix";
    type Out = Digest;

    fn run(&self, _: &Io) -> Result<Digest> {
        bail!("only simulated workers run it")
    }
}

impl Series for Mix<Later<Digest>> {
    const OP: &str = "mix";
    type Out = Digest;

    fn block(&self) -> u64 {
        2
    }

    fn run(&self, _: &Io, _: Range<u64>) -> Result<Digest> {
        bail!("only simulated workers run it")
    }
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
struct Cohort {}

impl Step for Cohort {
    const NAME: &str = "cohort";

    fn jobs(jobs: &mut Jobs) {
        jobs.job::<Mix<()>>();
    }

    fn methods(&self) -> String {
        String::new()
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        let nulls: Vec<_> = (0..SUBJECTS).map(|subject| cx.series(DRAWS, Mix(cx.task(Mix(subject))))).collect();
        let group = cx.task(Mix(nulls)).map(|digest| Blob::inline(digest.to_string().into()));
        cx.publish("group.txt", &group, |blob| blob);
        Ok(())
    }
}

struct InlineOnly;

impl Shelf for InlineOnly {
    fn put(&self, bytes: Bytes) -> Result<Blob> {
        Ok(Blob::inline(bytes))
    }

    fn get(&self, _: &Blob) -> Result<Option<Bytes>> {
        bail!("nothing is stored")
    }
}

fn done(attempt: i64, output: Digest) -> Completion {
    let product = Product { output: Some(Content::carried(encoding::encode(&output).bytes)), ..Product::default() };
    let (outcome, product) = (Outcome::Done.into(), product.encode_to_vec().into());
    Completion { attempt, outcome, product, seconds: 0.01, ..Completion::default() }
}

#[derive(Default)]
struct Worker {
    id: i64,
    session: Option<(u64, UnboundedReceiver<Orders>)>,
    running: Vec<Completion>,
    unacknowledged: VecDeque<Completion>,
    /// Attempts that are over. It repeats them with a wrong result.
    past: Vec<i64>,
    silent_until: f64,
}

struct Faults {
    random: Stream,
    rate: f64,
    /// A task fails by design when it has lost five workers.
    losses_left: u32,
    sessions: u64,
}

impl Faults {
    fn strikes(&mut self, weight: f64) -> bool {
        self.random.uniform() < self.rate * weight
    }
}

impl Worker {
    fn act(&mut self, faults: &mut Faults, now: f64, events: &mut Vec<Event>) {
        if faults.losses_left > 0 && faults.strikes(0.2) {
            // It stalls past its lease, and then reports what it held, wrongly.
            faults.losses_left -= 1;
            self.silent_until = now + 2.0 * LEASE;
            let held = self.running.drain(..).chain(self.unacknowledged.drain(..));
            self.past.extend(held.map(|completion| completion.attempt));
            self.session = None;
        }
        if now < self.silent_until {
            return;
        }
        let mut completions = Vec::new();
        if self.session.is_none() || faults.strikes(0.5) {
            // Whatever orders were on their way are lost.
            let (sender, orders) = unbounded();
            let held = self.running.iter().chain(&self.unacknowledged).map(|completion| completion.attempt).collect();
            let code = [("mix".into(), Bytes::from(vec![0; 32]))].into();
            let hello = Hello { worker: self.id, cores: 2, memory: 1 << 30, code, held, ..Hello::default() };
            faults.sessions += 1;
            self.session = Some((faults.sessions, orders));
            events.push(Event::Worker(self.id, faults.sessions, WorkerEvent::Join(Box::new(hello), sender)));
            completions.extend(self.unacknowledged.drain(..));
        }
        let (session, incoming) = self.session.as_mut().unwrap();
        while let Ok(orders) = incoming.try_recv() {
            self.past.extend(self.unacknowledged.drain(..orders.acknowledged as usize).map(|done| done.attempt));
            for lease in orders.leases {
                let job = orders.jobs[lease.job as usize].job.clone().unwrap().inline.unwrap();
                self.running.push(done(lease.attempt, Digest::of_fields(&[&job, &lease.first_draw.to_le_bytes()])));
            }
        }
        faults.random.shuffle(&mut self.running);
        for mut completion in self.running.drain(..faults.random.below(3).min(self.running.len())) {
            for setback in [Outcome::Interrupted, Outcome::Released, Outcome::StoreFull] {
                if faults.strikes(0.3) {
                    completion.set_outcome(setback);
                }
            }
            completions.push(completion);
        }
        if !self.past.is_empty() && faults.strikes(3.0) {
            completions.push(done(
                self.past[self.past.len() - 1 - faults.random.below(self.past.len().min(8))],
                Digest::default(),
            ));
        }
        self.unacknowledged.extend(completions.iter().cloned());
        let report = Report { completions, ..Report::default() };
        events.push(Event::Worker(self.id, *session, WorkerEvent::Report(Box::new(report))));
    }
}

/// The group's result, and how many attempts ended in each way.
fn simulate(seed: u64, rate: f64) -> (Digest, BTreeMap<String, i64>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let catalogue = Arc::new(Catalogue::default().with(Area::default().step::<Cohort>(), Digest::default()));
    let text = StudyText { path: "/study.toml".into(), content: "[step.a]\nuse = 'cohort'".into() };
    let study = Rc::new(Study::parse(text, &catalogue).unwrap());
    let database = Arc::new(runtime.block_on(Database::open("sqlite::memory:")).unwrap());
    let mut faults = Faults { random: Random::new(seed, "faults").stream(0), rate, losses_left: 4, sessions: 0 };
    let mut workers: Vec<_> = (1..=3).map(|id| Worker { id, ..Worker::default() }).collect();
    let mut now = 0.0;
    // Each round is one life of the coordinator, which begins from the database alone.
    let mut plan = 'lives: loop {
        let mut scheduler = Scheduler::new([("mix", Digest::default())].into(), LEASE, Vec::new());
        scheduler.restore(runtime.block_on(database.leases()).unwrap(), now);
        let mut dispatcher = Dispatcher::new(scheduler, database.clone(), Welcome::default());
        let raw = Arc::new(RawReader::new(runtime.handle().clone()));
        let mut plan = Plan::new(study.clone(), catalogue.clone(), raw, &InlineOnly, &[], None).unwrap();
        let (inbox, mail) = mpsc::channel();
        let mut events = vec![Event::Open(1, inbox)];
        workers.iter_mut().for_each(|worker| worker.session = None);
        while !faults.strikes(0.4) {
            now += 1.0;
            assert!(now < 2000.0, "seed {seed} does not finish once the faults stop");
            faults.rate = if now < 300.0 { rate } else { 0.0 };
            workers.iter_mut().for_each(|worker| worker.act(&mut faults, now, &mut events));
            events.push(Event::Submit(1, plan.ready().unwrap()));
            runtime.block_on(dispatcher.turn(std::mem::take(&mut events), now, true)).unwrap();
            while let Ok(Mail::Answers(answers)) = mail.try_recv() {
                answers.into_iter().for_each(|answer| plan.answer(answer).unwrap());
            }
            if plan.finished() {
                break 'lives plan;
            }
        }
    };
    let count = |statement: &'static str| -> Vec<(String, i64)> {
        runtime
            .block_on(
                database.with(&(), move |connection, ()| Box::pin(sqlx::query_as(statement).fetch_all(connection))),
            )
            .unwrap()
    };
    let repeated = "SELECT 'x', COUNT(*) FROM attempts a JOIN attempts b ON a.task_key = b.task_key
        WHERE a.outcome = 'committed' AND b.id > a.id";
    assert_eq!(count(repeated)[0].1, 0, "seed {seed} leased a committed task");
    assert_eq!(count("SELECT 'x', COUNT(*) FROM leases")[0].1, 0, "seed {seed} left a lease");
    let result =
        plan.results().unwrap().into_iter().map(|(file, _)| file).find(|file| file.path == "a/group/group.txt");
    (
        result.unwrap().blob.digest,
        count("SELECT outcome, COUNT(*) FROM attempts GROUP BY outcome").into_iter().collect(),
    )
}

#[test]
fn faults_change_nothing_in_the_result() {
    let (undisturbed, outcomes) = simulate(0, 0.0);
    assert_eq!(outcomes, [("committed".into(), TASKS)].into());
    let mut seen = BTreeMap::new();
    for seed in 1..=60 {
        let (result, outcomes) = simulate(seed, 0.3 * Random::new(seed, "rate").stream(0).uniform());
        assert_eq!((result, outcomes["committed"]), (undisturbed, TASKS), "seed {seed}");
        seen.extend(outcomes);
    }
    assert_eq!(seen.into_keys().collect::<Vec<_>>(), ["committed", "interrupted", "lost", "store full"]);
}
