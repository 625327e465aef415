//! The checked settings of one dependency or server.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderName;
use seawall_core::Nanos;
use seawall_core::settings::{Level, Limit};

use super::LooseNames;
use super::routes::Routes;
use crate::{Settings, SettingsError};

/// The settings of a dependency or server, and of each operation that it declares.
#[derive(Debug)]
pub(crate) struct Rules {
    pub(crate) whole: Arc<Effective>,
    pub(crate) operations: HashMap<Arc<str>, Arc<Effective>>,
    pub(super) loose_operations: LooseNames,
    pub(crate) routes: Routes,
}

/// Settings that have passed the validator, with what is derived from them.
#[derive(Debug)]
pub struct Effective {
    pub(crate) settings: Settings,
    pub(crate) total: Nanos,
    pub(crate) attempt: Nanos,
    pub(crate) fallback_total: Nanos,
    /// The deadline header, unless it is `grpc-timeout`.
    pub(crate) own_header: Option<HeaderName>,
    /// Set on a layer whose constructor was given a bad value. Every call returns it.
    pub(crate) defect: Option<SettingsError>,
}

impl Rules {
    pub(crate) fn new<'a>(
        inherited: &Settings,
        whole: Settings,
        declared: impl IntoIterator<Item = (&'a str, Settings)>,
    ) -> Result<Self, SettingsError> {
        let mut rules = Self::only(Effective::new(inherited, whole, Level::Whole)?);
        for (name, settings) in declared {
            rules
                .declare(name, settings)
                .map_err(|error| error.within(&format!("operations.{name}")))?;
        }
        Ok(rules)
    }

    /// Rules from settings that are known to be good.
    pub(crate) fn built_in(settings: Settings) -> Self {
        Self::only(Effective::unchecked(settings))
    }

    /// Rules under which every call fails with `defect`.
    pub(crate) fn defective(settings: Settings, defect: SettingsError) -> Self {
        Self::only(Effective { defect: Some(defect), ..Effective::unchecked(settings) })
    }

    fn only(whole: Effective) -> Self {
        Self {
            whole: Arc::new(whole),
            operations: HashMap::new(),
            loose_operations: LooseNames::default(),
            routes: Routes::default(),
        }
    }

    fn declare(&mut self, name: &str, settings: Settings) -> Result<(), SettingsError> {
        let name = Arc::<str>::from(name);
        if let Some(route) = &settings.route {
            self.routes.add(route, name.clone())?;
        }
        let effective = Effective::new(&self.whole.settings, settings, Level::Operation)?;
        self.operations.insert(name, Arc::new(effective));
        Ok(())
    }

    pub(crate) fn effective(&self, operation: Option<&str>) -> &Arc<Effective> {
        operation
            .and_then(|name| self.operations.get(self.declared_name(name)))
            .unwrap_or(&self.whole)
    }

    /// The name under which the policy has `operation`. It differs if only a variable names it.
    pub(crate) fn declared_name<'n>(&'n self, operation: &'n str) -> &'n str {
        let loosely = self.loose_operations.find(operation);
        loosely.filter(|_| !self.operations.contains_key(operation)).unwrap_or(operation)
    }
}

impl Effective {
    fn new(inherited: &Settings, settings: Settings, level: Level) -> Result<Self, SettingsError> {
        settings.validate(level)?;
        let (deadline, before) = (&settings.deadline, &inherited.deadline);
        // An inherited attempt timeout may well exceed a total that was shortened here.
        let both_set_here = deadline.attempt != before.attempt && deadline.total != before.total;
        if both_set_here
            && deadline.attempt != Limit::Unlimited
            && deadline.attempt > deadline.total
        {
            let problem = "is longer than `deadline.total`; lower it or raise that";
            return Err(SettingsError::new("deadline.attempt", problem));
        }
        let header = HeaderName::try_from(&deadline.header).map_err(|_| {
            SettingsError::new("deadline.header", "must be a header name, such as `x-timeout-ms`")
        })?;
        let own_header = (header != "grpc-timeout").then_some(header);
        Ok(Self { own_header, ..Self::unchecked(settings) })
    }

    fn unchecked(settings: Settings) -> Self {
        let (total, attempt) =
            (settings.deadline.total.or_max(), settings.deadline.attempt.or_max());
        let fallback_total = settings.fallback.total_given(total).into();
        Self {
            settings,
            total: total.into(),
            attempt: attempt.into(),
            fallback_total,
            own_header: None,
            defect: None,
        }
    }
}
