//! Following a run: bars on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use cohortex_proto::control_server::Control;
use cohortex_proto::{RunRef, RunStatus};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tonic::{Code, Request};

use crate::output::{headline, printable};

const MOST_BARS: usize = 12;
/// How long to wait for a coordinator that is being restarted.
const PATIENCE: Duration = Duration::from_secs(600);

/// Shows the run until it ends, and gives its last status.
pub async fn follow(control: &dyn Control, mut status: RunStatus) -> Result<RunStatus> {
    let mut bars = io::stderr().is_terminal().then(Bars::default);
    let (began, mut last_answer) = (Instant::now(), Instant::now());
    let (mut next_line, mut last_waiting) = (Duration::from_secs(2), Vec::new());
    while status.is_running() {
        // A cluster's run outlives its terminal.
        bars.take_if(|_| !io::stderr().is_terminal());
        if let Some(bars) = &mut bars {
            bars.show(&status);
        } else if began.elapsed() >= next_line || status.waiting != last_waiting && began.elapsed().as_secs() > 0 {
            // Ever rarer, so that a week's log stays short.
            next_line = began.elapsed() + (began.elapsed() / 4).clamp(Duration::from_secs(2), Duration::from_secs(600));
            last_waiting.clone_from(&status.waiting);
            writeln!(io::stderr(), "{}", summary(&status)).ok();
        }
        let wait_seconds = if bars.is_some() { 0.2 } else { 1.0 };
        match control.status(Request::new(RunRef { run: Some(status.run), wait_seconds })).await {
            Ok(answer) => (status, last_answer) = (answer.into_inner(), Instant::now()),
            Err(lost) if lost.code() == Code::Unavailable && last_answer.elapsed() < PATIENCE => {
                status.waiting = vec![lost.message().into()];
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Err(refusal) => return Err(refusal.into()),
        }
    }
    Ok(status)
}

pub fn summary(status: &RunStatus) -> String {
    status.waiting.iter().fold(headline(status), |text, reason| format!("{text}\n  waiting: {}", printable(reason)))
}

#[derive(Default)]
struct Bars {
    all: MultiProgress,
    lines: Vec<ProgressBar>,
}

impl Bars {
    /// The summary, then a bar for each step under way.
    fn show(&mut self, status: &RunStatus) {
        let steps = status.steps.iter().filter_map(|step| Some((&step.name, step.tasks?)));
        let under_way: Vec<_> = steps.filter(|(_, tasks)| tasks.settled() < tasks.total).take(MOST_BARS).collect();
        for spare in self.lines.drain(self.lines.len().min(under_way.len() + 1)..) {
            self.all.remove(&spare);
        }
        while self.lines.len() <= under_way.len() {
            let template =
                if self.lines.is_empty() { "{msg}" } else { "  {msg:20!} {wide_bar:.cyan/blue} {pos:>7}/{len:7}" };
            let style = ProgressStyle::with_template(template).expect("the template is fixed").progress_chars("━╸─");
            self.lines.push(self.all.add(ProgressBar::new(0).with_style(style)));
        }
        self.lines[0].set_message(summary(status));
        for (bar, (name, tasks)) in self.lines[1..].iter().zip(under_way) {
            bar.set_length(tasks.total);
            bar.set_position(tasks.settled());
            bar.set_message(printable(name));
        }
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.lines.iter().for_each(ProgressBar::finish_and_clear);
    }
}
