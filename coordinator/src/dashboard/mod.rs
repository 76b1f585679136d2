//! The dashboard and the metrics, on the coordinator's port. The page itself holds no data and needs no token.

mod api;
mod metrics;
mod results;

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use cohortex_proto::Content;
use cohortex_task::Digest;
use tonic::{Code, Status};

use crate::Coordinator;
use crate::plan::grid::Grid;
use crate::record::Record;
use crate::server::is_token;
use crate::service::status_of;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/dashboard.css", "text/css; charset=utf-8", include_str!("dashboard.css")),
    ("/dashboard.js", SCRIPT, include_str!("dashboard.js")),
    ("/views.js", SCRIPT, include_str!("views.js")),
];
const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

struct Dashboard {
    coordinator: Coordinator,
    token: String,
    grid: Latest<Grid>,
    record: Latest<Record>,
}

type Shared = State<Arc<Dashboard>>;

pub(crate) fn router(coordinator: Coordinator, token: String) -> Router {
    let dashboard = Arc::new(Dashboard { coordinator, token, grid: Latest::default(), record: Latest::default() });
    let guarded = Router::new()
        .route("/api/overview", get(api::overview))
        .route("/api/runs/{run}", get(api::run))
        .route("/api/runs/{run}/cancel", post(api::cancel))
        .route("/api/runs/{run}/resume", post(api::resume))
        .route("/metrics", get(metrics::metrics))
        .route_layer(middleware::from_fn_with_state(dashboard.clone(), admit));
    let with_page = FILES.into_iter().fold(guarded, |router, (path, kind, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    });
    let all = with_page.route("/results/{run}/{ticket}/{*path}", get(results::file));
    all.route_layer(middleware::map_response(with_headers)).with_state(dashboard)
}

async fn admit(State(dashboard): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let offered =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if !offered.is_some_and(|offered| is_token(offered, &dashboard.token)) {
        return Err(Status::unauthenticated("this needs the token in the coordinator's `client.access`").into());
    }
    Ok(next.run(request).await)
}

async fn with_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

struct Refusal(Status);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(status_of(error))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::NotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::CONFLICT,
        };
        (code, self.0.message().to_owned()).into_response()
    }
}

/// The stored value that was asked for last, since a page asks for the same one every second.
struct Latest<T>(Mutex<Option<(Digest, Arc<T>)>>);

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + Sync + 'static> Latest<T> {
    async fn get(
        &self,
        from: &Coordinator,
        content: &Content,
        decode: fn(&[u8]) -> anyhow::Result<T>,
    ) -> anyhow::Result<Arc<T>> {
        let blob = content.blob()?;
        let digest = blob.digest;
        if let Some((_, value)) = self.0.lock().unwrap().as_ref().filter(|known| known.0 == digest) {
            return Ok(value.clone());
        }
        let value = Arc::new(from.blocking(move |coordinator| decode(&coordinator.store().read(&blob)?)).await?);
        *self.0.lock().unwrap() = Some((digest, value.clone()));
        Ok(value)
    }
}
