//! A generated gRPC service with a method of each kind, and a server that echoes.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

pub use self::echo_client::EchoClient;
pub use self::echo_server::{Echo, EchoServer};

include!(concat!(env!("OUT_DIR"), "/test.Echo.rs"));

/// The one message type.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    pub text: String,
}

pub fn text(text: impl Into<String>) -> Text {
    Text { text: text.into() }
}

pub type Texts = BoxStream<'static, Result<Text, Status>>;

/// Answers with what it is sent.
#[derive(Clone, Copy, Debug)]
pub struct Mirror;

#[tonic::async_trait]
impl Echo for Mirror {
    type DownloadStream = Texts;
    type ChatStream = Texts;

    async fn unary(&self, request: Request<Text>) -> Result<Response<Text>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn other(&self, request: Request<Text>) -> Result<Response<Text>, Status> {
        self.unary(request).await
    }

    async fn upload(&self, request: Request<Streaming<Text>>) -> Result<Response<Text>, Status> {
        let joined: String = request.into_inner().map_ok(|part| part.text).try_collect().await?;
        Ok(Response::new(text(joined)))
    }

    async fn download(&self, request: Request<Text>) -> Result<Response<Texts>, Status> {
        let letters: Vec<_> = request.get_ref().text.chars().map(text).map(Ok).collect();
        Ok(Response::new(stream::iter(letters).boxed()))
    }

    async fn chat(&self, request: Request<Streaming<Text>>) -> Result<Response<Texts>, Status> {
        Ok(Response::new(request.into_inner().boxed()))
    }
}
