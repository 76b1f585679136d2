//! What the other people on a cluster can see.

use crate::site::{ONE_NODE, RUN, Site};
use crate::support::Ran;

#[test]
#[ignore = "service tier"]
fn no_secret_shows_in_processes_slurm_logs_or_the_database() {
    let site = Site::with_accounting(ONE_NODE).with_services();
    let licence = format!("licence-{}", site.variable("PGPASSWORD").to_lowercase());
    site.lab.edit(
        "study.toml",
        "stdout = \"draws.tsv\"",
        "stdout = \"draws.tsv\"\nsecrets = ['LAB_PASS']\nretries = 1",
    );
    site.lab.write("mischief-1", r#"rm "$LAB/mischief-1"; env > "$LAB/seen"; echo "bad $LAB_PASS" >&2; exit 1"#);
    let mut run = site.start(site.command(RUN).env("LAB_PASS", &licence));
    site.await_halfway();
    // Slurm's folder holds each job's script and environment, and the accounts.
    let slurm = site.slurm.path("");
    let mut shown = site.shell(&format!(
        "ps -efww; scontrol show job; sacct -P -o ALL; find {} -type f -size -2M -exec cat {{}} +",
        slurm.display()
    ));
    assert!(shown.contains("worker --access") && shown.contains("SLURM_CONF="), "the search missed the job");
    assert_eq!(site.shell("find .cohortex ! -path '*/logs/*' -perm /077"), "", "all of the state is the owner's alone");
    site.go();
    assert_eq!(run.status(), Some(0));
    shown += &site.shell("cat said .cohortex/slurm/logs/* out/*.*; ! ls .cohortex/slurm/*.variables");
    shown += &site.shell("PGOPTIONS='-c bytea_output=escape' pg_dump");
    assert!(shown.contains("bad ***"), "the search missed the database");

    let token = |who| site.shell(&format!("grep ^token .cohortex/{who}.access | cut -d '\"' -f 2"));
    let own = [
        token("worker"),
        token("client"),
        site.variable("PGPASSWORD").into(),
        site.variable("AWS_SECRET_ACCESS_KEY").into(),
    ];
    let seen = site.lab.read("seen");
    assert!(seen.contains(&licence) && !shown.contains(&licence));
    for secret in own {
        assert!(secret.len() > 20 && !shown.contains(&secret) && !seen.contains(&secret), "{secret}");
    }
}

#[test]
#[ignore = "service tier"]
fn only_the_right_token_is_let_in() {
    let site = Site::plain(ONE_NODE);
    let run = site.halfway();
    site.shell(r#"for token in "" wrong; do sed "s/^token.*/token = '$token'/" .cohortex/worker.access > "token-$token"; done"#);
    for access in ["token-", "token-wrong"] {
        site.cohortex(&format!("worker --access {access}")).exits(1, &["refused"]);
    }
    for access in ["token-", "token-wrong", ".cohortex/worker.access"] {
        for command in ["cancel", "submit study.toml", "status"] {
            Ran::of(&mut site.command(&format!("{command} --access {access}"))).exits(1, &["client.access"]);
        }
    }
    site.finish(run);
}
