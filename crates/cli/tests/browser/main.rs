//! The report and the dashboard in a real browser: `cargo test --release --test browser -- --ignored`.

mod chromium;
#[path = "../support/mod.rs"]
mod support;
mod viewer;

use serde_json::json;

use chromium::Browser;
use support::{Lab, until};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const ONLY_OUR_MARKUP: &str = "document.scripts.length == 1 && document.images.length == 0";

/// Subject `bad` fails, and every subject waits while the file `gate` exists.
fn awkward_lab() -> Lab {
    let lab = Lab::new("");
    let script =
        format!(r#"while test -e "$GATE"; do sleep 0.05; done; grep -v bad "$0" || {{ echo "{MARKUP}" >&2; false; }}"#);
    let study = format!(
        "[study]\nname = '{MARKUP}'\n\
         [step.'<script>']\nuse = 'command'\ninputs.table = 'sub-{{subject}}.tsv'\nenv.GATE = {:?}\n\
         command = ['sh', '-c', '{script}', '{{table}}']\nstdout = 'rows.tsv'\n\
         [step.'=1+1']\nuse = 'command'\ninputs.rows = '@<script>'\ncommand = ['cat', '{{rows}}']\nstdout = 'rows.tsv'",
        lab.path("gate")
    );
    lab.write("study.toml", study).write("sub-bad.tsv", "bad\n");
    lab.write("sub-<script>.tsv", format!("x\n{MARKUP}\n")).write("sub-=1+1.tsv", "x\n2\n");
    lab
}

fn open_report(lab: &Lab, folder: &str) -> Browser {
    let mut browser = Browser::start();
    let path = lab.path(folder).join("report.html");
    browser.open(&format!("file://{}", cohortex_task::text::escape_path(path.to_str().unwrap())));
    browser
}

fn text_of(browser: &mut Browser, selector: &str) -> String {
    browser.eval(&format!("document.querySelector('{selector}').textContent")).as_str().unwrap().into()
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_links_to_its_results_and_saves_its_figures() {
    let lab = Lab::new("");
    lab.cohortex("demo --out demo --subjects 6").ok();
    let mut browser = open_report(&lab, "demo/results");
    browser.screenshot("report");
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    let files =
        browser.eval("[...document.querySelectorAll('a[href^=\"./\"]')].map(a => decodeURIComponent(a.pathname))");
    let files = files.as_array().unwrap();
    assert!(
        files.len() > 5 && files.iter().all(|file| std::path::Path::new(file.as_str().unwrap()).exists()),
        "{files:?}"
    );

    browser.click(".data + .trace");
    let lineage = text_of(&mut browser, "dialog[open]");
    assert!(lineage.contains("cohortex why ./") && lineage.contains("blake3"), "{lineage}");
    browser.click("dialog");
    browser.click(".small .save");
    let saved = || {
        std::fs::read_dir(browser.downloads())
            .ok()?
            .next()?
            .ok()
            .filter(|file| file.path().extension().unwrap() == "svg")
    };
    until("the download", || saved().is_some());
    let svg = json!(std::fs::read_to_string(saved().unwrap().path()).unwrap());
    let parsed = format!("new DOMParser().parseFromString({svg}, 'image/svg+xml').documentElement");
    assert_eq!(
        browser.eval(&format!("{parsed} instanceof SVGSVGElement && {parsed}.querySelectorAll('text').length > 4")),
        true
    );
    assert_eq!(json!(browser.complaints("file://")), json!([]));
}

#[test]
#[ignore = "needs Chromium"]
fn the_report_shows_failures_first_and_users_text_as_text() {
    let lab = awkward_lab();
    lab.run().exits(1, &["sub-bad"]);
    let mut browser = open_report(&lab, "out");
    let first = text_of(&mut browser, "section");
    assert!(["1 failure", "<script>", "sub-bad", MARKUP].iter().all(|words| first.contains(words)), "{first}");
    assert!(text_of(&mut browser, "h1") == MARKUP && text_of(&mut browser, ".names").contains("<script>, =1+1"));
    assert_eq!(browser.eval(ONLY_OUR_MARKUP), true);
    assert_eq!(json!(browser.complaints("file://")), json!([]));
}

#[test]
#[ignore = "needs Chromium"]
fn the_dashboard_follows_cancels_and_resumes_a_run_behind_its_token() {
    let lab = awkward_lab();
    let _coordinator = lab.write("gate", "").start("coordinator");
    until("the coordinator", || lab.path(".cohortex/client.access").exists() && lab.cohortex("dashboard").status == 0);
    let way_in = lab.cohortex("dashboard --json").json();
    let home = format!("https://{}/", way_in["address"].as_str().unwrap());
    let mut browser = Browser::start();
    let shows = |id: &str, words: &str| format!("document.getElementById('{id}').innerText.includes({})", json!(words));
    browser.open(way_in["url"].as_str().unwrap());
    browser.wait_for(&shows("title", "No studies yet"));
    assert_eq!(browser.eval("location.href"), home);

    lab.cohortex("submit study.toml --out out").ok();
    browser.wait_for(&shows("notices", "no worker is connected"));
    let _worker = lab.start("worker --cores 2");
    browser.wait_for(&format!("document.querySelector('#grid td.running') && {}", shows("workers", "GiB")));
    browser.eval("window.confirm = () => true");
    browser.click("#cancel");
    browser.wait_for(&shows("title", "cancelled"));
    std::fs::remove_file(lab.path("gate")).unwrap();
    browser.click("#resume");
    browser.wait_for(&shows("title", "failed"));
    browser.click("#failures summary");
    browser.wait_for(&format!(
        "{} && {} && {}",
        shows("failures", MARKUP),
        shows("steps", "=1+1"),
        shows("grid", "<script>")
    ));
    let cells = browser.eval("[...document.querySelectorAll('#grid tbody td')].map(cell => cell.className).join()");
    assert_eq!(cells, "done,done,failed,done,done,blocked");
    assert_eq!(browser.eval(ONLY_OUR_MARKUP), true);
    browser.screenshot("dashboard");
    browser.click("#unfinished");
    browser.wait_for("document.querySelector('#grid thead').textContent == 'bad'");
    assert_eq!(json!(browser.complaints(&home)), json!([]));

    let report = browser.eval("document.getElementById('report').href").as_str().unwrap().to_owned();
    let mut fetch = |path: &str, method: &str, token: &str| {
        let options = json!({ "method": method, "headers": { "authorization": format!("Bearer {token}") } });
        let script =
            format!("fetch('{path}', {options}).then(async answer => `${{answer.status}} ${{await answer.text()}}`)");
        browser.eval(&script).as_str().unwrap().to_owned()
    };
    let metrics = fetch("metrics", "GET", way_in["token"].as_str().unwrap());
    assert!(
        metrics.contains(r#"step="<script>",state="failed"} 1"#) && metrics.contains("\ncohortex_workers 1\n"),
        "{metrics}"
    );
    let worker_token = cohortex_proto::Access::read(&lab.path(".cohortex/worker.access")).unwrap().token;
    let other_run = report.replace("results/1/", "results/2/");
    for (path, method) in [
        ("metrics", "GET"),
        ("api/overview", "GET"),
        ("api/runs/1", "GET"),
        ("api/runs/1/resume", "POST"),
        (&other_run, "GET"),
    ] {
        assert!(["", &worker_token].iter().all(|token| fetch(path, method, token).starts_with("401 ")), "{path}");
    }
    assert_eq!(fetch(&report.replace("report.html", "%3D1%2B1/sub-%3D1%2B1/rows.tsv"), "GET", ""), "200 x\n2\n");
    browser.open(&report);
    browser.wait_for("document.getElementById('methods')");
    assert_eq!(browser.eval("origin"), "null");
}
