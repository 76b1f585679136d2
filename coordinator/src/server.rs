//! The coordinator's port: TLS and tokens from the first start.

use std::fs;
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use cohortex_proto::control_server::ControlServer;
use cohortex_proto::work_server::{Work, WorkServer};
use cohortex_proto::{Access, Link, MAX_MESSAGE, Orders, Report, SERVER_NAME};
use cohortex_task::Digest;
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, ServerTlsConfig};
use tonic::{Request, Response, Status, Streaming};

use crate::{Coordinator, State, replace_file};

#[derive(Clone, Debug)]
pub struct Listen {
    /// The name or address that workers dial. Without one, it listens on every interface and lists them all.
    pub host: Option<String>,
    /// The first that is free; 0 for any.
    pub ports: RangeInclusive<u16>,
}

/// Made once and kept, so that workers get back in after a restart.
#[derive(Serialize, Deserialize)]
struct Credentials {
    certificate: String,
    key: String,
    client_token: String,
    worker_token: String,
}

impl Credentials {
    fn of(state: &State) -> Result<Self> {
        let path = state.path("credentials.json");
        if path.exists() {
            let kept = serde_json::from_slice(&fs::read(&path)?).ok();
            return kept.with_context(|| format!("{} is damaged; delete it to make new credentials", path.display()));
        }
        let token = || {
            let mut random = Digest::default();
            fs::File::open("/dev/urandom")?.read_exact(&mut random.0).map(|()| random.to_string())
        };
        let made = rcgen::generate_simple_self_signed([SERVER_NAME.to_owned(), "localhost".to_owned()])?;
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let credentials = Self { certificate, key, client_token: token()?, worker_token: token()? };
        replace_file(&path, &serde_json::to_vec(&credentials)?, 0o600)?;
        Ok(credentials)
    }
}

/// It serves until dropped.
pub struct Server {
    pub addresses: Vec<String>,
    task: tokio::task::JoinHandle<()>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Compares digests, which takes the same time wherever two tokens differ.
pub(crate) fn is_token(offered: &[u8], token: &str) -> bool {
    blake3::hash(offered) == blake3::hash(token.as_bytes())
}

fn admitting(token: String, who: &'static str) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
    move |request| {
        let offered =
            request.metadata().get("authorization").and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        if offered.is_some_and(|offered| is_token(offered, &token)) {
            Ok(request)
        } else {
            Err(Status::unauthenticated(format!("this needs the token in the coordinator's `{who}.access`")))
        }
    }
}

#[tonic::async_trait]
impl Work for Coordinator {
    type SessionStream = BoxStream<'static, Result<Orders, Status>>;

    async fn session(&self, request: Request<Streaming<Report>>) -> Result<Response<Self::SessionStream>, Status> {
        let reports = request.into_inner().scan((), |(), report| std::future::ready(report.ok()));
        Link::session(self, reports.boxed()).await.map(Response::new)
    }
}

impl Coordinator {
    /// Opens the port, and writes the access files that lead to it.
    pub async fn serve(&self, listen: &Listen) -> Result<Server> {
        allow_many_connections();
        let credentials = Credentials::of(self.state())?;
        let listener = bind(listen).await?;
        let local = listener.local_addr()?;
        let addresses: Vec<String> = match &listen.host {
            Some(host) if host.parse::<IpAddr>().is_err() => vec![format!("{host}:{}", local.port())],
            Some(_) if !local.ip().is_unspecified() => vec![local.to_string()],
            _ => interfaces().into_iter().map(|ip| format!("{ip}:{}", local.port())).collect(),
        };

        let work = WorkServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE);
        let control = ControlServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE);
        let routes = Routes::new(InterceptedService::new(work, admitting(credentials.worker_token.clone(), "worker")))
            .add_service(InterceptedService::new(control, admitting(credentials.client_token.clone(), "client")));
        let dashboard = crate::dashboard::router(self.clone(), credentials.client_token.clone());
        let routes = Routes::from(routes.into_axum_router().merge(dashboard));
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(&credentials.certificate, &credentials.key));
        let serving = tonic::transport::Server::builder()
            .tls_config(tls.timeout(Duration::from_secs(20)))?
            .http2_keepalive_interval(Some(Duration::from_secs(30)))
            .add_routes(routes)
            .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
        let task = tokio::spawn(async move {
            if let Err(error) = serving.await {
                tracing::error!("the coordinator's port failed: {error}");
            }
        });

        let Credentials { certificate, client_token, worker_token, .. } = credentials;
        for (path, token) in
            [(self.state().worker_access(), worker_token), (self.state().client_access(), client_token)]
        {
            let access = Access { addresses: addresses.clone(), token, certificate: certificate.clone() };
            replace_file(&path, access.to_toml().as_bytes(), 0o600)?;
        }
        self.0.lock.lock().unwrap().as_mut().map(|lock| lock.announce_serving()).transpose()?;
        Ok(Server { addresses, task })
    }
}

/// The usual soft limit of 1,024 files would cap the workers.
fn allow_many_connections() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` outlives both calls.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(1 << 16));
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

async fn bind(listen: &Listen) -> Result<TcpListener> {
    // A name may mean another interface to the workers than it does here.
    let named = listen.host.as_deref().map(|host| if host == "localhost" { "127.0.0.1" } else { host });
    let ip = named.and_then(|host| host.parse().ok()).unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
    let candidates: Vec<_> = listen.ports.clone().map(|port| SocketAddr::new(ip, port)).collect();
    let (low, high) = (listen.ports.start(), listen.ports.end());
    TcpListener::bind(&candidates[..])
        .await
        .with_context(|| format!("cannot listen on {ip} at any port from {low} to {high}"))
}

/// This machine's IPv4 addresses; the loopback only if it has no other.
fn interfaces() -> Vec<Ipv4Addr> {
    let (mut first, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is read only between `getifaddrs` and `freeifaddrs`, and an `AF_INET` address is a `sockaddr_in`.
    unsafe {
        if libc::getifaddrs(&mut first) == 0 {
            for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
                if entry.ifa_addr.as_ref().is_some_and(|address| i32::from(address.sa_family) == libc::AF_INET) {
                    found.push(Ipv4Addr::from(u32::from_be(
                        (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr,
                    )));
                }
            }
            libc::freeifaddrs(first);
        }
    }
    found.retain(|ip| !ip.is_loopback() && !ip.is_link_local());
    if found.is_empty() { vec![Ipv4Addr::LOCALHOST] } else { found }
}
