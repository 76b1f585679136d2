//! A coordinator in another process, behind the same traits as one in this process.

use std::path::PathBuf;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::Mutex;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use crate::control_client::ControlClient;
use crate::work_client::WorkClient;
use crate::*;

type Connection = (Channel, MetadataValue<Ascii>);

/// It reads the access file at every connection, since the coordinator may come back on another host.
pub struct Remote {
    access: PathBuf,
    connection: Mutex<Option<Connection>>,
}

impl Remote {
    pub fn new(access: PathBuf) -> Self {
        Self { access, connection: Mutex::default() }
    }

    async fn dial(&self) -> Result<Connection, Status> {
        let dial = async {
            let access = Access::read(&self.access)?;
            anyhow::Ok((access.connect().await?, format!("Bearer {}", access.token).parse()?))
        };
        dial.await.map_err(|error| Status::unavailable(format!("{error:#}")))
    }

    async fn call<T, U>(
        &self,
        mut request: Request<T>,
        call: impl FnOnce(ControlClient<Channel>, Request<T>) -> futures::future::BoxFuture<'static, Result<U, Status>>,
    ) -> Result<U, Status> {
        let (channel, token) = match &mut *self.connection.lock().await {
            Some(connection) => connection.clone(),
            empty => empty.insert(self.dial().await?).clone(),
        };
        request.metadata_mut().insert("authorization", token);
        match call(ControlClient::new(channel).max_decoding_message_size(MAX_MESSAGE), request).await {
            // A status with a source was made here, from a broken connection.
            Err(status) if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() => {
                *self.connection.lock().await = None;
                Err(Status::unavailable(status.message()))
            }
            answer => answer,
        }
    }
}

#[tonic::async_trait]
impl Link for Remote {
    async fn session(
        &self,
        reports: BoxStream<'static, Report>,
    ) -> Result<BoxStream<'static, Result<Orders, Status>>, Status> {
        let (channel, token) = self.dial().await?;
        let mut request = Request::new(reports);
        request.metadata_mut().insert("authorization", token);
        let mut client = WorkClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
        let session: futures::future::BoxFuture<_> = Box::pin(client.session(request));
        Ok(session.await?.into_inner().boxed())
    }
}

macro_rules! forward {
    ($($method:ident($request:ty) -> $answer:ty;)*) => {
        #[tonic::async_trait]
        impl control_server::Control for Remote {
            $(async fn $method(&self, request: Request<$request>) -> Result<Response<$answer>, Status> {
                self.call(request, |mut client, request| Box::pin(async move { client.$method(request).await })).await
            })*
        }
    };
}

forward! {
    submit(Submission) -> RunStatus;
    plan(Submission) -> RunStatus;
    status(RunRef) -> RunStatus;
    overview(Nothing) -> Cluster;
    logs(RunRef) -> Attempts;
    cancel(RunRef) -> RunStatus;
    resume(RunRef) -> RunStatus;
    record(RunRef) -> Content;
    read(PieceRef) -> Piece;
    collect(Retention) -> Collected;
}
