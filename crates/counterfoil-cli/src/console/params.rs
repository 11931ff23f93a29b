//! A page's query string: what its filters hold, and the links that vary them.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use counterfoil::Paging;
use counterfoil::outbox::Filter;
use serde::de::DeserializeOwned;

use super::Result;
use crate::http::Problem;
use crate::operations::filters::DeliveryFilter;

const PAGE_ROWS: usize = 50;

/// Names and values. An empty value, as a form sends for a field left blank, is none.
#[derive(Clone, Default)]
pub(super) struct Params(BTreeMap<String, String>);

/// The links under a list.
#[derive(Default)]
pub(super) struct Pager {
    pub(super) first: Option<String>,
    pub(super) next: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        _: &S,
    ) -> std::result::Result<Params, Infallible> {
        Ok(Params::read(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

impl Params {
    pub(super) fn read(encoded: &[u8]) -> Params {
        let mut values: BTreeMap<String, String> =
            serde_urlencoded::from_bytes(encoded).unwrap_or_default();
        values.retain(|_, value| !value.is_empty());
        Params(values)
    }

    /// Refuses what [`read`](Params::read) would pass over. A change must not be about other events than its address names.
    pub(super) fn check_exact(query: &str) -> Result<()> {
        let pairs: Vec<(String, String)> =
            serde_urlencoded::from_str(query).map_err(Problem::bad_request)?;
        match pairs.len() == Params::read(query.as_bytes()).0.len() {
            true => Ok(()),
            false => Err(Problem::bad_request(
                "a filter in the address is empty or given twice; give each one value",
            )),
        }
    }

    pub(super) fn of(name: &str, value: &str) -> Params {
        Params::default().with(name, value)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn has(&self, name: &str, value: &str) -> bool {
        self.get(name) == Some(value)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn pairs(&self) -> &BTreeMap<String, String> {
        &self.0
    }

    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    pub(super) fn need(&mut self, name: &str) -> Result<String> {
        self.take(name)
            .ok_or_else(|| Problem::bad_request(format_args!("the address lacks `{name}`")))
    }

    /// The page to go on to. It is always one of this server's.
    pub(super) fn take_back(&mut self) -> String {
        let is_ours = |back: &String| {
            back.starts_with('/')
                && !back[1..].starts_with(['/', '\\'])
                && back.bytes().all(|byte| byte.is_ascii_graphic())
        };
        self.take("back").filter(is_ours).unwrap_or_else(|| "/".to_owned())
    }

    pub(super) fn take_paging(&mut self) -> Paging {
        Paging { limit: PAGE_ROWS, after: self.take("after") }
    }

    /// A copy with another value, or without one if `value` is empty.
    pub(super) fn with(&self, name: &str, value: &str) -> Params {
        let mut params = self.clone();
        match value {
            "" => params.0.remove(name),
            _ => params.0.insert(name.to_owned(), value.to_owned()),
        };
        params
    }

    pub(super) fn url(&self, path: &str) -> String {
        if self.is_empty() { path.to_owned() } else { format!("{path}?{}", self.encoded()) }
    }

    pub(super) fn pager(&self, path: &str, paging: &Paging, next: Option<&str>) -> Pager {
        Pager {
            first: paging.after.is_some().then(|| self.url(path)),
            next: next.map(|next| self.with("after", next).url(path)),
        }
    }

    /// Reads them as one of the filters that the commands and the API take.
    pub(super) fn filter<T: DeserializeOwned>(&self) -> Result<T> {
        serde_urlencoded::from_str(&self.encoded()).map_err(Problem::bad_request)
    }

    /// `id` names one event.
    pub(super) fn deliveries(&self) -> Result<Filter> {
        let filter = self.with("id", "").filter::<DeliveryFilter>()?.into();
        Ok(Filter { ids: self.get("id").map(str::to_owned).into_iter().collect(), ..filter })
    }

    fn encoded(&self) -> String {
        serde_urlencoded::to_string(&self.0).unwrap_or_default()
    }
}

/// A mistake in a filter is told beside the form that holds it. Any other problem gets a page.
pub(super) fn mistake<T: Default>(found: Result<T>) -> Result<(T, Option<String>)> {
    match found {
        Err(problem) if problem.status == 400 => Ok((T::default(), Some(problem.detail))),
        found => Ok((found?, None)),
    }
}
