//! `cohortex dashboard`.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cohortex_coordinator::State;
use cohortex_proto::{Access, Nothing};
use cohortex_task::Catalogue;
use serde_json::json;
use sha2::{Digest, Sha256};
use tonic::Request;

use crate::connect::{Connection, Target};
use crate::output;

/// Print the address of the running coordinator's dashboard. It holds the token, so keep it to yourself
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub async fn run(Args { target }: Args, catalogue: Arc<Catalogue>) -> Result<()> {
    let answers = async |connection: &Connection| {
        let advice = "start one with `cohortex coordinator`, or run a study with `--cluster`";
        anyhow::ensure!(connection.own.is_none(), "no coordinator is running on this state; {advice}");
        Ok(connection.control.overview(Request::new(Nothing {})).await?)
    };
    target.with(catalogue, answers).await?;
    let access = Access::read(&target.access.clone().unwrap_or(State::at(&target.state)?.client_access()))?;
    let address = access.addresses.first().context("the coordinator has no address")?;
    let (port, token) = (address.rsplit(':').next().unwrap_or_default(), &access.token);
    let (url, fingerprint) = (format!("https://{address}/#token={token}"), fingerprint(&access.certificate)?);
    if target.json {
        return output::json(&json!({ "url": url, "address": address, "token": token, "sha256": fingerprint }));
    }
    Ok(writeln!(
        io::stdout(),
        "{url}\n\nFrom another computer, open a tunnel first:\n\n  ssh -N -L {port}:{address} {}\n  \
         https://localhost:{port}/#token={token}\n\nThe coordinator signs its own certificate, so the browser warns. \
         Go on only if its SHA-256 fingerprint is\n{fingerprint}",
        cohortex_proto::host_name()
    )?)
}

/// As browsers show it.
fn fingerprint(pem: &str) -> Result<String> {
    let der = BASE64_STANDARD.decode(pem.lines().filter(|line| !line.starts_with("-----")).collect::<String>())?;
    Ok(Sha256::digest(der).iter().map(|byte| format!("{byte:02x}")).collect())
}
