//! The example of docs/adding-a-step.md, in an engine that has never heard of it.

mod slowing;

use std::sync::Arc;

use cohortex_coordinator::{Coordinator, Options, State};
use cohortex_proto::control_server::Control;
use cohortex_proto::{RunRef, Submission};
use cohortex_task::{Area, Catalogue, Digest};
use tonic::Request;

use crate::support::Lab;

#[test]
fn the_page_shows_the_code_that_is_compiled() {
    let code = include_str!("slowing.rs");
    assert!(include_str!("../../../../../docs/adding-a-step.md").contains(code) && code.lines().count() < 80);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_finds_who_slows_down_and_more_permutations_cost_only_the_new_blocks() -> anyhow::Result<()> {
    let lab = Lab::new("");
    let trials =
        |time: fn(u32) -> u32| (0..40).fold("rt\n".to_owned(), |text, trial| format!("{text}{}\n", time(trial)));
    lab.write("sub-1.tsv", trials(|trial| trial)).write("sub-2.tsv", trials(|trial| trial % 2));

    let areas = [cohortex_store::area(), cohortex_toolkit::area(), Area::default().step::<slowing::Slowing>()];
    let catalogue =
        Arc::new(areas.into_iter().fold(Catalogue::default(), |all, area| all.with(area, Digest::default())));
    let coordinator = Coordinator::open(Options::new(State::at(&lab.path("state"))?), catalogue.clone()).await?;
    let machine = cohortex_worker::Options { cores: 2, embedded: true, ..Default::default() };
    tokio::spawn(cohortex_worker::work(Arc::new(coordinator.clone()), catalogue, machine, std::future::pending()));

    let executed = async |permutations: u32| {
        let study = format!(
            "[step.a]\nuse = 'behaviour.slowing'\nevents = 'sub-{{subject}}.tsv'\npermutations = {permutations}"
        );
        let [path, out] = ["study.toml", "out"].map(|name| lab.path(name).display().to_string());
        let mut status =
            coordinator.submit(Request::new(Submission { path, study, out: Some(out) })).await?.into_inner();
        while status.is_running() {
            status = coordinator.status(Request::new(RunRef { run: None, wait_seconds: 60.0 })).await?.into_inner();
        }
        anyhow::Ok(status.tasks.unwrap_or_default().executed)
    };
    executed(2000).await?;
    // For each subject a block and the test, and then the group's table.
    assert_eq!(executed(2999).await?, 2 * 2 + 1);
    let table = lab.read("out/a/group/slowing.tsv");
    assert!(table.starts_with(&format!("subject\tslowing\tp\n1\t20\t{}\n2\t0\t0.6", 1.0 / 3000.0)), "{table}");
    coordinator.close().await;
    Ok(())
}
