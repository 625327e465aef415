//! Builds one request.

use std::borrow::Cow;
use std::time::Duration;
use std::{fmt, mem};

use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Version};
use seawall::settings::Priority;
use seawall::{Error, Options};
use serde::Serialize;

use crate::{Client, error};

/// A request being built, with the methods of [`reqwest::RequestBuilder`] and of [`Options`].
#[must_use = "a request does nothing until it is sent"]
pub struct RequestBuilder {
    client: Client,
    request: reqwest::RequestBuilder,
    extensions: Extensions,
}

impl RequestBuilder {
    pub(crate) fn new(client: Client, request: reqwest::RequestBuilder) -> Self {
        Self { client, request, extensions: Extensions::new() }
    }

    /// Sends it under the dependency's policy.
    ///
    /// As in reqwest, an error status is a response. When retries run out, it is the last one.
    ///
    /// # Errors
    /// If the request is not valid, was refused, ran out of time or got no response.
    pub async fn send(self) -> Result<reqwest::Response, Error> {
        let request = self.request.build().map_err(error::bad_request)?;
        self.client.send(request, self.extensions).await
    }

    /// A copy, unless the request is not valid or its body is a stream.
    #[must_use]
    pub fn try_clone(&self) -> Option<Self> {
        let request = self.request.try_clone()?;
        Some(Self { client: self.client.clone(), request, extensions: self.extensions.clone() })
    }

    fn map(self, change: impl FnOnce(reqwest::RequestBuilder) -> reqwest::RequestBuilder) -> Self {
        Self { request: change(self.request), ..self }
    }

    fn map_options(mut self, change: impl FnOnce(Options) -> Options) -> Self {
        let options = self.extensions.get_or_insert_default();
        *options = change(mem::take(options));
        self
    }
}

/// The methods that set what is sent.
impl RequestBuilder {
    /// Adds a header.
    pub fn header<K, V>(self, name: K, value: V) -> Self
    where
        HeaderName: TryFrom<K, Error: Into<http::Error>>,
        HeaderValue: TryFrom<V, Error: Into<http::Error>>,
    {
        self.map(|request| request.header(name, value))
    }

    /// Sets these headers, replacing any of the same names.
    pub fn headers(self, headers: HeaderMap) -> Self {
        self.map(|request| request.headers(headers))
    }

    /// Authenticates with a user name and password.
    pub fn basic_auth<U, P>(self, username: U, password: Option<P>) -> Self
    where
        U: fmt::Display,
        P: fmt::Display,
    {
        self.map(|request| request.basic_auth(username, password))
    }

    /// Authenticates with a bearer token.
    pub fn bearer_auth(self, token: impl fmt::Display) -> Self {
        self.map(|request| request.bearer_auth(token))
    }

    /// Adds to the URL's query.
    pub fn query<T: Serialize + ?Sized>(self, query: &T) -> Self {
        self.map(|request| request.query(query))
    }

    /// Sets the body. A stream can be retried if it is no longer than `retry.max_body`.
    pub fn body(self, body: impl Into<reqwest::Body>) -> Self {
        self.map(|request| request.body(body))
    }

    /// Sets a JSON body.
    pub fn json<T: Serialize + ?Sized>(self, json: &T) -> Self {
        self.map(|request| request.json(json))
    }

    /// Sets a URL-encoded form as the body.
    pub fn form<T: Serialize + ?Sized>(self, form: &T) -> Self {
        self.map(|request| request.form(form))
    }

    /// Sets a multipart form as the body, which is a stream.
    #[cfg(feature = "multipart")]
    pub fn multipart(self, form: reqwest::multipart::Form) -> Self {
        self.map(|request| request.multipart(form))
    }

    /// Sets the HTTP version.
    pub fn version(self, version: Version) -> Self {
        self.map(|request| request.version(version))
    }

    /// Attaches a value for per-attempt layers and fallbacks to read.
    pub fn extension<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.extensions.insert(value);
        self
    }
}

/// The methods that set how the policy treats the request.
impl RequestBuilder {
    /// Starts again from `options`, which the methods below then change.
    pub fn options(self, options: Options) -> Self {
        self.extension(options)
    }

    /// Names the operation, which has its own circuit and may have its own settings.
    pub fn operation(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.map_options(|options| options.operation(name))
    }

    /// Gives a model, region or tenant a circuit of its own.
    pub fn partition(self, name: impl Into<Cow<'static, str>>) -> Self {
        self.map_options(|options| options.partition(name))
    }

    /// Declares that the request changes nothing, whatever its method.
    pub fn read_only(self) -> Self {
        self.map_options(Options::read_only)
    }

    /// Declares that applying the request twice is the same as once.
    pub fn idempotent(self) -> Self {
        self.map_options(Options::idempotent)
    }

    /// Sends `key` as `Idempotency-Key` on every attempt, and declares that the server honours it.
    pub fn idempotency_key(self, key: impl fmt::Display) -> Self {
        self.map_options(|options| options.idempotency_key(key))
    }

    /// Declares the response long-lived, so that deadlines cover only its head.
    pub fn streaming(self) -> Self {
        self.map_options(Options::streaming)
    }

    /// Replaces `deadline.total`: the time for all attempts, the waits and the response body.
    pub fn timeout(self, total: Duration) -> Self {
        self.map_options(|options| options.timeout(total))
    }

    /// Replaces `deadline.attempt`.
    pub fn attempt_timeout(self, attempt: Duration) -> Self {
        self.map_options(|options| options.attempt_timeout(attempt))
    }

    /// Replaces `bulkhead.priority`.
    pub fn priority(self, priority: Priority) -> Self {
        self.map_options(|options| options.priority(priority))
    }

    /// Says whose request this is, so that a stale copy of its response can be kept for them alone.
    pub fn scope(self, caller: impl fmt::Display) -> Self {
        self.map_options(|options| options.scope(caller))
    }

    /// Replaces `retry.attempts`. With 1, the request is never retried.
    pub fn attempts(self, attempts: u32) -> Self {
        self.map_options(|options| options.attempts(attempts))
    }
}

impl fmt::Debug for RequestBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.extensions.get::<Options>();
        f.debug_struct("RequestBuilder").field("options", &options).finish_non_exhaustive()
    }
}
