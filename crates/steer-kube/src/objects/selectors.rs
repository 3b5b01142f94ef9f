//! The CEL expressions by which a resource claim selects devices.

use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::{Context, Env, Program, Value, extensions};
use k8s_openapi::api::resource::v1::{Device, DeviceAttribute};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::quantity::amount;

/// A version is one number, with so much room for its minor and its patch number each.
const PLACE: f64 = 1e5;

/// Quantities and versions are plain numbers here, which is enough to compare them.
pub(super) struct Evaluator {
    environment: Arc<Env>,
    context: Context<'static, 'static>,
}

impl Default for Evaluator {
    fn default() -> Evaluator {
        let mut environment = Env::stdlib();
        let extended = [
            environment.add_library(extensions::Bindings::default()),
            environment.add_library(extensions::Strings::default()),
            environment.add_library(extensions::Sets::default()),
        ];
        let environment = Arc::new(environment);
        let mut context = Context::with_env(environment.clone());
        let declared = [
            context.add_function("quantity", |text: Arc<String>| {
                quantity(&Quantity(text.to_string()))
            }),
            context.add_function("semver", |text: Arc<String>| version(&text)),
            context.add_function("compareTo", |This(own): This<f64>, other: f64| {
                own.total_cmp(&other) as i64
            }),
            context.add_function("isGreaterThan", |This(own): This<f64>, other: f64| {
                own > other
            }),
            context.add_function("isLessThan", |This(own): This<f64>, other: f64| own < other),
            context.add_function("asInteger", |This(own): This<f64>| own as i64),
            context.add_function("major", |This(own): This<f64>| (own / PLACE / PLACE) as i64),
            context.add_function("minor", |This(own): This<f64>| (own / PLACE % PLACE) as i64),
            context.add_function("patch", |This(own): This<f64>| (own % PLACE) as i64),
        ];
        assert!(
            extended.iter().chain(&declared).all(Result::is_ok),
            "no name is taken twice"
        );
        Evaluator {
            environment,
            context,
        }
    }
}

impl Evaluator {
    pub(super) fn compile(&self, expression: &str) -> Result<Program, String> {
        self.environment
            .compile(expression)
            .map_err(|cause| cause.to_string())
    }

    /// An expression that fails, as for an attribute that the device lacks, does not select it.
    pub(super) fn selects(&self, program: &Program, driver: &str, device: &Device) -> bool {
        let attributes = device
            .attributes
            .iter()
            .flatten()
            .map(|(name, own)| (name, attribute(own)));
        let capacity = device
            .capacity
            .iter()
            .flatten()
            .map(|(name, own)| (name, quantity(&own.value).into()));
        let described = HashMap::from([
            ("driver", Value::from(driver)),
            ("attributes", by_domain(attributes, driver)),
            ("capacity", by_domain(capacity, driver)),
        ]);
        let mut context = self.context.new_inner_scope();
        context.add_variable_from_value("device", described);
        program.execute(&context) == Ok(Value::Bool(true))
    }
}

/// A name without a domain has the driver's.
pub(super) fn qualified<'a>(name: &'a str, driver: &'a str) -> (&'a str, &'a str) {
    name.split_once('/').unwrap_or((driver, name))
}

fn by_domain<'a>(values: impl Iterator<Item = (&'a String, Value)>, driver: &'a str) -> Value {
    let mut domains = HashMap::from([(driver, HashMap::new())]);
    for (name, value) in values {
        let (domain, name) = qualified(name, driver);
        domains.entry(domain).or_default().insert(name, value);
    }
    domains.into()
}

fn attribute(own: &DeviceAttribute) -> Value {
    let number = own
        .int
        .map(Value::from)
        .or(own.version.as_deref().map(|text| version(text).into()));
    let other = own
        .bool
        .map(Value::from)
        .or(own.string.as_deref().map(Value::from));
    number.or(other).unwrap_or(Value::Null)
}

fn quantity(text: &Quantity) -> f64 {
    amount("", text) as f64 / 1000.0
}

fn version(text: &str) -> f64 {
    let numbers = text.split(['.', '-', '+']).take(3);
    numbers.fold(0.0, |sum, number| {
        sum * PLACE + number.parse().unwrap_or(0.0)
    })
}
