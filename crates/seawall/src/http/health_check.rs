//! Recognises the requests with which orchestrators and load balancers check a server.

use http::Method;

/// Whether a request is a health check by the usual conventions. `route` is the pattern that the
/// server's router matched, if it is known.
///
/// Health checks pass every limit, so a path that may name a piece of data must not count as one.
#[inline]
pub(super) fn is_conventional(method: &Method, path: &str, route: Option<&str>) -> bool {
    if path.starts_with("/grpc.health.v1.Health/") {
        return true;
    }
    if method != Method::GET && method != Method::HEAD {
        return false;
    }
    let (parent, is_ordinary_word) = match path.rsplit_once('/') {
        Some((parent, "healthz" | "livez" | "readyz")) => (parent, false),
        Some((parent, "health" | "healthcheck")) => (parent, true),
        // These are the names that Spring Boot, MicroProfile and ASP.NET use.
        Some((parent, "live" | "ready" | "liveness" | "readiness")) => {
            let Some(parent) = parent.strip_suffix("/health") else { return false };
            (parent, true)
        }
        _ => return false,
    };
    // A catch-all, such as a proxy has, says no more than having no router does.
    match route.filter(|route| !route.contains("{*")) {
        Some(route) => !route.contains('{'),
        // This admits `/api/health`, but not `/patients/7/health`.
        None => !is_ordinary_word || parent.matches('/').count() <= 1,
    }
}
