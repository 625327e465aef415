//! Finds a request's operation from its method and path.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;
use http::uri::PathAndQuery;
use matchit::InsertError;

use crate::SettingsError;
use crate::request::RequestLine;

/// The methods in IANA's registry, and the two that caches add. Any word is a valid method to
/// HTTP, so only a list can tell that `GTE` is a typing mistake.
#[rustfmt::skip]
const METHODS: &[&str] = &[
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "CONNECT", "TRACE",
    "ACL", "BASELINE-CONTROL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL", "LINK", "LOCK",
    "MERGE", "MKACTIVITY", "MKCALENDAR", "MKCOL", "MKREDIRECTREF", "MKWORKSPACE", "MOVE",
    "ORDERPATCH", "PROPFIND", "PROPPATCH", "REBIND", "REPORT", "SEARCH", "UNBIND", "UNCHECKOUT",
    "UNLINK", "UNLOCK", "UPDATE", "UPDATEREDIRECTREF", "VERSION-CONTROL",
    "BAN", "PURGE",
];

/// matchit panics on a route that has more parameters than this.
const MAX_PARAMETERS: usize = 25;

const MALFORMED: &str = "must be a method and a path, such as \"GET /users/{id}\"";

/// The routes of one dependency or server.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    /// A method nearly always has one router. matchit refuses to hold some routes together, such as
    /// `/{id}.json` and `/{*rest}`, and the later of the two then goes in a further router.
    routers: HashMap<Method, Vec<matchit::Router<Route>>>,
    /// Each route as it was written, by its method and its [shape](Pattern::shape).
    written: HashMap<(Method, String), String>,
}

#[derive(Clone, Debug)]
struct Route {
    operation: Arc<str>,
    /// Decides between routers: more literal text wins, and then having no catch-all.
    specificity: (usize, bool),
}

/// A route's path, taken apart at its braces.
struct Pattern {
    literals: Vec<String>,
    parameters: Vec<String>,
}

impl Routes {
    /// Adds a route such as `POST /charges/{id}/refunds`.
    pub(super) fn add(&mut self, route: &str, operation: Arc<str>) -> Result<(), SettingsError> {
        self.insert(route, operation).map_err(|problem| SettingsError::new("route", problem))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.routers.is_empty()
    }

    pub(crate) fn operation(&self, line: RequestLine<'_>) -> Option<&str> {
        let routers = self.routers.get(line.method)?;
        let matches = routers.iter().filter_map(|router| Some(router.at(line.path).ok()?.value));
        Some(&matches.max_by_key(|route| route.specificity)?.operation)
    }

    fn insert(&mut self, text: &str, operation: Arc<str>) -> Result<(), String> {
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(MALFORMED.to_owned());
        };
        let (method, pattern) = (parse_method(method)?, Pattern::of(path));
        check_path(path, &pattern)?;
        let route = Route { operation, specificity: pattern.specificity() };
        let mut alone = matchit::Router::new();
        alone.insert(path, route.clone()).map_err(|error| explain(&error))?;
        if let Some(twin) = self.written.insert((method.clone(), pattern.shape()), text.into()) {
            return Err(format!("matches the same requests as {twin:?}; keep one of the two"));
        }

        let routers = self.routers.entry(method).or_default();
        if !routers.iter_mut().any(|router| router.insert(path, route.clone()).is_ok()) {
            routers.push(alone);
        }
        Ok(())
    }
}

impl Pattern {
    fn of(path: &str) -> Self {
        // A doubled brace is a literal one. Between the others, text and names come in turn.
        let path = path.replace("{{", "%7B").replace("}}", "%7D");
        let parts = || path.split(['{', '}']).map(str::to_owned);
        Self {
            literals: parts().step_by(2).collect(),
            parameters: parts().skip(1).step_by(2).collect(),
        }
    }

    fn has_catch_all(&self) -> bool {
        self.parameters.iter().any(|name| name.starts_with('*'))
    }

    /// The path without the names of its parameters, which play no part in matching.
    fn shape(&self) -> String {
        self.literals.join("{}") + if self.has_catch_all() { "*" } else { "" }
    }

    fn specificity(&self) -> (usize, bool) {
        (self.literals.iter().map(String::len).sum(), !self.has_catch_all())
    }
}

fn parse_method(text: &str) -> Result<Method, String> {
    let known = METHODS.iter().find(|method| method.eq_ignore_ascii_case(text));
    known.and_then(|method| method.parse().ok()).ok_or_else(|| {
        format!(
            "has the unknown method {text:?}; give one method, such as `GET` or `POST`, and \
             declare an operation for each. A request with a private method can name its \
             operation in `Options`"
        )
    })
}

/// Refuses what other routers take for a parameter, and anything else that no request would match.
fn check_path(path: &str, Pattern { literals, parameters }: &Pattern) -> Result<(), String> {
    if !path.starts_with('/') {
        return Err(MALFORMED.to_owned());
    }
    let literal = literals.join("_");
    if let Some(parameter) = parameters.iter().find(|name| name.contains([':', '=', '?', '/'])) {
        let name = first_word(parameter).unwrap_or("id");
        return Err(format!("cannot give a parameter a pattern; write it as `{{{name}}}`"));
    }
    if let Some(parameter) = parameters.iter().find(|name| name.ends_with(['.', '*', '+'])) {
        return Err(how_to_match_the_rest(first_word(parameter).unwrap_or("rest")));
    }
    if let Some(segment) = path.split('/').find(|segment| is_foreign_parameter(segment)) {
        let name = first_word(segment).unwrap_or("id");
        return Err(format!("would take {segment:?} literally; write a parameter as `{{{name}}}`"));
    }
    if literal.contains('*') {
        return Err(how_to_match_the_rest("rest"));
    }
    if literal.contains(['?', '#']) {
        return Err("cannot match a query or a fragment; give only the path".to_owned());
    }
    if !literal.is_ascii() || PathAndQuery::try_from(literal).is_err() {
        return Err("has a character that is not sent as it is; percent-encode it".to_owned());
    }
    if parameters.len() > MAX_PARAMETERS {
        return Err(format!(
            "may have at most {MAX_PARAMETERS} parameters; end it with `{{*rest}}`"
        ));
    }
    Ok(())
}

/// Whether `segment` is a parameter as Express, Flask, Next.js or a shell would write it.
fn is_foreign_parameter(segment: &str) -> bool {
    segment.starts_with([':', '<', '[']) || segment.starts_with("${")
}

fn first_word(text: &str) -> Option<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').find(|word| !word.is_empty())
}

fn how_to_match_the_rest(name: &str) -> String {
    format!(
        "has a wildcard that is not understood; write `{{*{name}}}` for the rest of the path, or \
         `{{name}}` for one segment or a part of it"
    )
}

fn explain(error: &InsertError) -> String {
    match error {
        InsertError::InvalidParamSegment => {
            "may have only one parameter in a segment; let one cover both parts".to_owned()
        }
        InsertError::InvalidCatchAll => {
            "may have `{*rest}` only at the end of the path; use `{name}` before that".to_owned()
        }
        _ => "has a brace with no name or no partner; write a parameter as `{id}`".to_owned(),
    }
}
