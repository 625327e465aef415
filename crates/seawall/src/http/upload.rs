//! Follows the progress of a request body whose type is not known.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use http::Request;

use super::ReplayBody;
use crate::Body;
use crate::request::Upload;

/// Starts to follow the body's progress, if it is of a type that can be wrapped and stay that type.
#[inline]
pub(super) fn track<B: 'static>(request: &mut Request<B>) -> Option<Arc<Upload>> {
    fn track_as<B: ReplayBody + 'static>(body: &mut dyn Any) -> Option<Arc<Upload>> {
        let body = body.downcast_mut::<B>().filter(|body| !body.is_end_stream())?;
        let mut tracked = mem::take(body).into_body();
        let upload = tracked.track();
        *body = B::from_body(tracked);
        upload
    }

    let body: &mut dyn Any = request.body_mut();
    if let Some(incoming) = body.downcast_ref::<hyper::body::Incoming>() {
        let has_body = !http_body::Body::is_end_stream(incoming);
        return has_body
            .then(|| Arc::new(Upload::unobservable(http_body::Body::size_hint(incoming).exact())));
    }
    #[cfg(feature = "axum")]
    if body.is::<axum::body::Body>() {
        return track_as::<axum::body::Body>(body);
    }
    #[cfg(feature = "tonic")]
    if body.is::<tonic::body::Body>() {
        return track_as::<tonic::body::Body>(body);
    }
    track_as::<Body>(body)
}
