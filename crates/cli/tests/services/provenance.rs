//! What Slurm adds to the dashboard and to a result's lineage.

use cohortex_proto::Access;
use serde_json::{Value, json};

use crate::site::{ONE_NODE, RUN, Site};

#[test]
#[ignore = "service tier"]
fn a_job_shows_while_it_waits_and_stays_in_the_lineage() {
    let site = Site::full(&format!("{ONE_NODE}\nsbatch = ['--hold']"));
    let run = site.start(&mut site.command(RUN));
    site.await_reason("JobHeldUser");
    let job = site.jobs().remove(0);

    // As Prometheus is told to connect: by the certificate's own name.
    let access = Access::read(&site.lab.path(".cohortex/client.access")).unwrap();
    site.lab
        .write("cohortex.pem", &access.certificate)
        .write("header", format!("authorization: Bearer {}", access.token));
    let curl =
        format!("curl --fail --noproxy '*' --cacert cohortex.pem -H @header --connect-to ::{}", access.addresses[0]);
    let get = |path: &str| site.shell(&format!("{curl} https://cohortex/{path}"));
    site.until("the allocation to show", || get("api/overview").contains("JobHeldUser"));
    let shown = &serde_json::from_str::<Value>(&get("api/overview")).unwrap()["allocations"][0];
    assert_eq!((&shown["slurm_job"], &shown["state"]), (&json!(job), &json!("pending")));
    assert!(get("metrics").contains("cohortex_allocations{state=\"pending\"} 1"));

    site.shell(&format!("scontrol release {job}"));
    site.finish(run);
    site.lab.write("copy.txt", site.lab.read("out/total/group/total.txt"));
    let tree = site.cohortex("why copy.txt").ok().stdout;
    assert!(tree.contains(&format!("Slurm job {job}")) && tree.contains("sub-6.txt"), "{tree}");

    site.lab.edit("cluster.toml", "sbatch = ['--hold']", "");
    let verified = site.cohortex("verify out --cluster cluster.toml --json").ok().json();
    assert_eq!((&verified["identical"], site.starts()), (&json!(8), [2; 6]));
}
