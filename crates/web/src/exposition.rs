//! Prometheus's text format.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// They are made anew for each request, so that all figures are of one instant.
pub(crate) struct Metrics(Registry);

impl IntoResponse for Metrics {
    fn into_response(self) -> Response {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.0).expect("a string takes all that is written");
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response()
    }
}

impl Metrics {
    pub(crate) fn with_prefix(prefix: &str) -> Metrics {
        Metrics(Registry::with_prefix(prefix))
    }

    pub(crate) fn counter(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub(crate) fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    /// Each sample has a text for each of the `labels`.
    pub(crate) fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let labelled = |(texts, value): ([&str; N], f64)| {
            (
                labels.into_iter().zip(texts.map(String::from)).collect(),
                value,
            )
        };
        self.0.register(
            name,
            help,
            Gauges(samples.into_iter().map(labelled).collect()),
        );
    }
}

/// The library's own family would write them in another order each time.
#[derive(Debug)]
struct Gauges(Vec<(Vec<(&'static str, String)>, f64)>);

impl EncodeMetric for Gauges {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let mut samples = self.0.iter();
        samples.try_for_each(|(labels, value)| encoder.encode_family(labels)?.encode_gauge(value))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}
