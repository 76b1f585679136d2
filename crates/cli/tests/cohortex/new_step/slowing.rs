use cohortex_formats::table::Table;
use cohortex_numerics::{descriptive::mean, permutation::Null};
use cohortex_task::{Blob, Blocks, Cx, Input, Io, Job, Jobs, Later, Random, Result, Series, Step};
use cohortex_toolkit::{Rows, each_subject_rows, stack_subjects};
use serde::{Deserialize, Serialize};

/// Tests whether each subject is slower in the second half of the trials.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Slowing {
    /// The trials in order, with a column `rt`.
    events: Input,
    /// Shuffles of the trials.
    permutations: u64,
}

impl Step for Slowing {
    const NAME: &str = "behaviour.slowing";

    fn jobs(jobs: &mut Jobs) {
        jobs.series::<Shuffle>().job::<Test>();
    }

    fn methods(&self) -> String {
        format!("The halves' mean reaction times were compared under {} shuffles.", self.permutations)
    }

    async fn plan(&self, cx: &Cx) -> Result<()> {
        cx.set_main("slowing.tsv");
        let of_subject = async |cx: &Cx, rows: Later<Rows>, _runs| {
            let null = cx.series(self.permutations, Shuffle(rows.clone(), cx.random("order")));
            Ok(cx.task(Test(rows, null)))
        };
        let tests = each_subject_rows(cx, &self.events, None, of_subject).await?;
        cx.publish("slowing.tsv", &stack_subjects(cx, &tests.gather(Later::clone)), |table| table);
        Ok(())
    }
}

fn slowing(times: &[f64]) -> f64 {
    mean(&times[times.len() / 2..]) - mean(&times[..times.len() / 2])
}

#[derive(Serialize, Deserialize)]
struct Shuffle(Later<Rows>, Random);

impl Series for Shuffle {
    const OP: &str = "behaviour.slowing.shuffle";
    type Out = Vec<f64>;

    fn block(&self) -> u64 {
        1000
    }

    fn run(&self, io: &Io, draws: std::ops::Range<u64>) -> Result<Vec<f64>> {
        let times = self.0.read(io)?.finite_numbers("rt")?;
        let draw = |number| {
            let mut shuffled = times.clone();
            self.1.stream(number).shuffle(&mut shuffled);
            slowing(&shuffled)
        };
        Ok(draws.map(draw).collect())
    }
}

#[derive(Serialize, Deserialize)]
struct Test(Later<Rows>, Later<Blocks<Vec<f64>>>);

impl Job for Test {
    const OP: &str = "behaviour.slowing.test";
    type Out = Blob;

    fn run(&self, io: &Io) -> Result<Blob> {
        let observed = slowing(&self.0.read(io)?.finite_numbers("rt")?);
        let p = Null::new(self.1.read(io)?.concat()).p_at_least(observed - 1e-12);
        io.put(Table::default().with("slowing", [observed]).with("p", [p]).to_tsv())
    }
}
