//! `--metrics`: Prometheus's `/metrics`, and `/healthz`.

mod catalog;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics::gauge;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::net::TcpListener;
use weir_ingest::Health;

/// The health checks that `/healthz` reports.
pub(crate) static HEALTH: LazyLock<Health> = LazyLock::new(Health::default);

const BUCKET_SECONDS: [f64; 12] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1., 2.5, 5., 15., 60., 300., 1800.];
/// How often histogram samples are put into their buckets. They would pile up if nobody scraped.
const UPKEEP_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct MetricsFlag {
    /// Serve /metrics (Prometheus) and /healthz at this address, such as 127.0.0.1:9400
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<String>,
}

impl MetricsFlag {
    /// Starts the metrics server, if the flag is given. Call it first, since earlier measurements
    /// are lost.
    pub(crate) async fn serve(&self) -> Result<()> {
        let Some(address) = &self.metrics else { return Ok(()) };
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("--metrics cannot listen at {address}"))?;
        let handle = PrometheusBuilder::new().set_buckets(&BUCKET_SECONDS)?.install_recorder()?;
        catalog::describe();
        tracing::info!(
            "metrics are at http://{}/metrics, and health at /healthz",
            listener.local_addr()?
        );
        let kept = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_PAUSE).await;
                kept.run_upkeep();
            }
        });
        let page =
            async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], render(&handle));
        let routes =
            Router::new().route("/metrics", get(page)).route("/healthz", get(async || verdict()));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

pub(crate) fn show_ceiling(bytes: usize) {
    gauge!("weir_memory_ceiling_bytes").set(bytes as f64);
}

fn render(handle: &PrometheusHandle) -> String {
    let (mut system, own) = (System::new(), sysinfo::Pid::from_u32(std::process::id()));
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
    if let Some(process) = system.process(own) {
        gauge!("process_resident_memory_bytes").set(process.memory() as f64);
    }
    gauge!("weir_failing_checks").set(HEALTH.failures().len() as f64);
    handle.render()
}

fn verdict() -> (StatusCode, String) {
    match HEALTH.failures()[..] {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        ref failures => (StatusCode::SERVICE_UNAVAILABLE, failures.join("\n") + "\n"),
    }
}

fn parse_address(text: &str) -> Result<String, &'static str> {
    let is_whole = text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
    });
    is_whole
        .then(|| text.to_owned())
        .ok_or("give HOST:PORT, such as 127.0.0.1:9400, or 0.0.0.0:9400 for other machines")
}
