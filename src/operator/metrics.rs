//! Prometheus metrics, and the probes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub struct Metrics {
    passes: Family<[(&'static str, &'static str); 1], Counter>,
    seconds: Histogram,
    engine_up: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            passes: Family::default(),
            seconds: Histogram::new(exponential_buckets(0.05, 3.0, 10)),
            engine_up: Gauge::default(),
        }
    }
}

impl Metrics {
    pub fn count_pass(&self, result: &'static str, took: Duration) {
        self.passes.get_or_create(&[("result", result)]).inc();
        self.seconds.observe(took.as_secs_f64());
    }

    pub fn set_engine_up(&self, is_up: bool) {
        self.engine_up.set(is_up.into());
    }

    pub async fn serve(&self, address: SocketAddr) -> std::io::Result<()> {
        let mut registry = Registry::with_prefix("rkind");
        registry.register("passes", "Passes over a resource, by result", self.passes.clone());
        registry.register("pass_duration_seconds", "How long a pass takes", self.seconds.clone());
        registry.register(
            "engine_up",
            "Whether the leader follows the default engine's events",
            self.engine_up.clone(),
        );
        let registry = Arc::new(registry);
        let metrics = async move || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).expect("writing to memory succeeds");
            ([(http::header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
        };
        let routes = axum::Router::new().route("/metrics", get(metrics)).route("/healthz", get("ok"));
        tokio::spawn(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).into_future());
        Ok(())
    }
}
