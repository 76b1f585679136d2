//! The owner-only file that says where a coordinator is and how to be let in.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

/// The certificate is pinned and issued for this name, so any address will do.
pub const SERVER_NAME: &str = "cohortex";

#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    /// Each `host:port` to try.
    pub addresses: Vec<String>,
    pub token: String,
    /// In PEM.
    pub certificate: String,
}

impl Access {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's full message would quote the token.
        toml::from_str(&text)
            .map_err(|error| anyhow::anyhow!("{} is no access file: {}", path.display(), error.message()))
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("it is plain text")
    }

    /// The first address to answer.
    pub async fn connect(&self) -> Result<Channel> {
        anyhow::ensure!(!self.addresses.is_empty(), "the coordinator is not running");
        let tls =
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&self.certificate)).domain_name(SERVER_NAME);
        let dial = async |address: &String| {
            let endpoint = Endpoint::from_shared(format!("https://{address}"))?
                .tls_config(tls.clone().timeout(Duration::from_secs(20)))?
                .connect_timeout(Duration::from_secs(10))
                .http2_keep_alive_interval(Duration::from_secs(20))
                .keep_alive_timeout(Duration::from_secs(20));
            endpoint.connect().await
        };
        let first = futures::future::select_ok(self.addresses.iter().map(|address| Box::pin(dial(address)))).await;
        Ok(first.with_context(|| format!("no coordinator answers at {}", self.addresses.join(" or ")))?.0)
    }
}
