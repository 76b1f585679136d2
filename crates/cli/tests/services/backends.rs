//! The same results from every database and store.

use std::path::PathBuf;

use crate::servers::repository;
use crate::site::{RUN, Site};
use crate::support::Ran;

const TWO_NODES: &str = "cpus = 2\nmemory = '1900M'\ntime = '20m'\nidle = 4";

/// Copies the files to the bucket, under `raw/`.
fn upload(site: &Site, files: &str) {
    site.shell(&format!(
        r#"find -L {files} -type f | while read -r file; do
            curl -fsS --noproxy 127.0.0.1 --aws-sigv4 aws:amz:us-east-1:s3 -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
                -K <(echo "user $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY") -T "$file" "$AWS_ENDPOINT_URL/lab/raw/$file"
        done"#
    ));
}

#[test]
#[ignore = "service tier"]
fn real_recordings_give_the_same_bytes_on_a_cluster_as_on_one_machine() {
    let shared = std::env::var_os("COHORTEX_SHARED").map_or(repository().join("../shared"), PathBuf::from);
    let case = shared.join("cases/eeg-decode-faces");
    let study = std::fs::read_to_string(case.join("study.toml")).expect("the reference data; set COHORTEX_SHARED");
    let data = study.lines().find_map(|line| line.strip_prefix("data = ")).unwrap().trim_matches('"');
    let sites = [Site::plain(TWO_NODES), Site::full(TWO_NODES)];
    for site in &sites {
        std::os::unix::fs::symlink(case.join(data), site.lab.path("faces")).unwrap();
        site.lab.write("study.toml", study.replace(data, "faces"));
    }
    let mut local = sites[0].local_results();
    upload(&sites[1], "faces");
    sites[1].lab.write("study.toml", study.replace(data, "s3://lab/raw/faces"));
    local.remove("study.toml");
    for site in &sites {
        assert!(site.cohortex(RUN).ok().tasks("executed") > 4);
        let mut results = site.lab.results("out");
        results.remove("study.toml");
        assert_eq!((&results, site.jobs().len()), (&local, 0));
    }
}

#[test]
#[ignore = "service tier"]
fn programs_get_copies_of_raw_data_on_s3_and_a_changed_object_is_noticed() {
    let site = Site::full(TWO_NODES);
    site.go();
    upload(&site, "draw.sh sub-*.txt");
    site.lab.edit("study.toml", "[step.draw]", "[study]\ndata = 's3://lab/raw'\n[step.draw]");
    site.cohortex(RUN).ok();
    assert_eq!(site.cohortex(RUN).ok().tasks("executed"), 0);
    site.lab.write("sub-6.txt", "3000");
    upload(&site, "sub-6.txt");
    site.cohortex(RUN).ok();
    assert_eq!(site.starts().iter().sum::<usize>(), 7);
    assert_eq!(site.lab.results("out"), site.local_results());
    Ran::of(site.command(RUN).env_remove("AWS_SECRET_ACCESS_KEY")).exits(1, &["no credentials for s3://lab"]);
}
