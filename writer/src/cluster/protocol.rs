//! What members, the keeper and workers ask of the leader, over its timeline server.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use weir_storage::{Error, Result};
use weir_timeline::ErrorResponse;

use super::cuts::Cut;
use super::gatherer::Gatherer;
use super::member::Event;
use crate::task::Report;

pub(super) const DUE: &str = "/v1/weir/due";
pub(super) const DELIVER: &str = "/v1/weir/deliver";
pub(super) const PREPARED: &str = "/v1/weir/prepared";
pub(super) const SAVE: &str = "/v1/weir/save";
pub(super) const COMMIT: &str = "/v1/weir/commit";
pub(super) const WORK: &str = "/v1/weir/work";

/// A member's next checkpoint, or why it has none.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Delivery {
    pub(super) cut: Cut,
    pub(super) report: Result<Report>,
}

/// What the leading worker is doing.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Work {
    pub(super) runs_plan: bool,
    pub(super) is_compacting: bool,
}

/// What workers need to know of the job.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Situation {
    pub(super) commits: u64,
    pub(super) log_bytes: u64,
    pub(super) is_flushing: bool,
    pub(super) runs_plan: bool,
    pub(super) has_ended: bool,
}

/// On its own task, so that no caller that goes away leaves a step half made.
async fn whole<T: Send + 'static>(
    step: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<Json<T>, ErrorResponse> {
    tokio::spawn(step).await.map_err(Error::internal)?.map(Json).map_err(ErrorResponse)
}

pub(super) fn routes(gatherer: Arc<Gatherer>) -> Router {
    type Shared = State<Arc<Gatherer>>;
    let due = async |State(shared): Shared, Json((event, ended)): Json<(Event, u64)>| {
        shared.due(event, ended).map(Json).map_err(ErrorResponse)
    };
    let deliver = async |State(shared): Shared, Json(delivery): Json<Delivery>| {
        whole(async move { shared.deliver(delivery).await }).await
    };
    let prepared = async |State(shared): Shared, Json(count): Json<u64>| {
        shared.has_prepared(count).await.map(Json).map_err(ErrorResponse)
    };
    let save = async |State(shared): Shared, Json(cut): Json<Cut>| {
        whole(async move { shared.save(cut).await }).await
    };
    let commit = async |State(shared): Shared, Json(cut): Json<Cut>| {
        whole(async move { shared.commit(cut).await }).await
    };
    let work =
        async |State(shared): Shared, Json(work): Json<Option<Work>>| Json(shared.situation(work));
    Router::new()
        .route(DUE, post(due))
        // A report lists any number of files, and only the job's own parts have the token.
        .route(DELIVER, post(deliver).layer(DefaultBodyLimit::disable()))
        .route(PREPARED, post(prepared))
        .route(SAVE, post(save))
        .route(COMMIT, post(commit))
        .route(WORK, post(work))
        .with_state(gatherer)
}
