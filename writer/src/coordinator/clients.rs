//! The two ways to reach the coordinator: by a direct call, or through its timeline server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;
use weir_storage::Result;
use weir_table::TableSchema;
use weir_timeline::{ErrorResponse, FileSlice, InstantTime, Marker, ServerClient};

use super::Coordination;
use crate::control::{
    CommitProgress, Control, FileGroupListing, InstantGrant, Lookup, PendingCompaction,
    SchemaMessage, TableStamp,
};
use crate::router::GroupKey;

/// Calls the coordinator from its own process. Markers still go through the timeline server, if it
/// runs.
#[derive(Debug)]
pub(crate) struct Local {
    pub(crate) coordination: Arc<Coordination>,
    pub(crate) server: Option<ServerClient>,
}

#[async_trait]
impl Control for Local {
    async fn instant(&self, checkpoint: u64) -> Result<InstantGrant> {
        self.coordination.clone().instant(checkpoint).await
    }

    async fn look_up(&self, group: &GroupKey, instant: InstantTime) -> Result<Lookup> {
        Ok(self.coordination.look_up(group, instant).await)
    }

    async fn slice(&self, group: &GroupKey) -> Result<(FileSlice, InstantTime)> {
        Ok(self.coordination.slice(group).await)
    }

    async fn groups(&self) -> Result<FileGroupListing> {
        Ok(self.coordination.groups().await)
    }

    async fn refresh(&self) -> Result<()> {
        self.coordination.refresh().await
    }

    async fn pending_compaction(&self, instant: InstantTime) -> Result<Option<PendingCompaction>> {
        self.coordination.pending_compaction(instant).await
    }

    async fn descends_from(&self, stamp: TableStamp) -> Result<bool> {
        self.coordination.descends_from(stamp).await
    }

    async fn commit_progress(&self, checkpoints: u64) -> Result<CommitProgress> {
        Ok(self.coordination.commit_progress(checkpoints))
    }

    async fn mark(&self, marker: Marker) -> Result<()> {
        match &self.server {
            Some(server) => server.create_marker(&marker).await,
            None => self.coordination.markers.create(marker).await.map(drop),
        }
    }

    async fn wait_for_compaction(&self) -> Result<()> {
        self.coordination.signals.room().await;
        Ok(())
    }

    async fn admit(&self, rows: usize) -> Result<()> {
        self.coordination.admit(rows).await
    }

    async fn evolve_schema(&self, wanted: &TableSchema) -> Result<TableSchema> {
        self.coordination.evolve_schema(wanted)
    }
}

/// Calls the coordinator from another process.
#[derive(Debug)]
pub(crate) struct Remote {
    client: ServerClient,
    next_backlog_poll: Mutex<Instant>,
}

/// How often a busy task asks whether compaction is too far behind.
const BACKLOG_POLL: Duration = Duration::from_millis(500);

const REGISTER: &str = "/v1/weir/register";
const ADMIT: &str = "/v1/weir/admit";
const BACKLOG: &str = "/v1/weir/backlog";
const EVOLVE_SCHEMA: &str = "/v1/weir/evolve-schema";
const INSTANT: &str = "/v1/weir/instant";
const LOOK_UP: &str = "/v1/weir/look-up";
const SLICE: &str = "/v1/weir/slice";
const GROUPS: &str = "/v1/weir/groups";
const REFRESH: &str = "/v1/weir/refresh";
const PENDING_COMPACTION: &str = "/v1/weir/pending-compaction";
const DESCENDS_FROM: &str = "/v1/weir/descends-from";
const COMMIT_PROGRESS: &str = "/v1/weir/commit-progress";

impl Remote {
    /// Claims the number of a task or an assigner, which only one attempt can do.
    pub(crate) async fn join(client: ServerClient, number: usize) -> Result<Self> {
        client.post::<()>(REGISTER, &[("number", number.to_string())]).await?;
        Ok(Self { client, next_backlog_poll: Instant::now().into() })
    }
}

#[async_trait]
impl Control for Remote {
    async fn instant(&self, checkpoint: u64) -> Result<InstantGrant> {
        self.client.post(INSTANT, &[("number", checkpoint.to_string())]).await
    }

    async fn look_up(&self, group: &GroupKey, instant: InstantTime) -> Result<Lookup> {
        self.client.post_json(LOOK_UP, &(group, instant)).await
    }

    async fn slice(&self, group: &GroupKey) -> Result<(FileSlice, InstantTime)> {
        self.client.post_json(SLICE, group).await
    }

    async fn groups(&self) -> Result<FileGroupListing> {
        self.client.post(GROUPS, &[]).await
    }

    async fn refresh(&self) -> Result<()> {
        self.client.post(REFRESH, &[]).await
    }

    async fn pending_compaction(&self, instant: InstantTime) -> Result<Option<PendingCompaction>> {
        self.client.post_json(PENDING_COMPACTION, &instant).await
    }

    async fn descends_from(&self, stamp: TableStamp) -> Result<bool> {
        self.client.post_json(DESCENDS_FROM, &stamp).await
    }

    async fn commit_progress(&self, checkpoints: u64) -> Result<CommitProgress> {
        self.client.post(COMMIT_PROGRESS, &[("number", checkpoints.to_string())]).await
    }

    async fn mark(&self, marker: Marker) -> Result<()> {
        self.client.create_marker(&marker).await
    }

    async fn wait_for_compaction(&self) -> Result<()> {
        if Instant::now() >= *self.next_backlog_poll.lock() {
            while self.client.post(BACKLOG, &[]).await? {
                tokio::time::sleep(BACKLOG_POLL).await;
            }
            *self.next_backlog_poll.lock() = Instant::now() + BACKLOG_POLL;
        }
        Ok(())
    }

    async fn admit(&self, rows: usize) -> Result<()> {
        self.client.post(ADMIT, &[("number", rows.to_string())]).await
    }

    async fn evolve_schema(&self, wanted: &TableSchema) -> Result<TableSchema> {
        let wanted = SchemaMessage::new(wanted);
        self.client.post_json::<SchemaMessage>(EVOLVE_SCHEMA, &wanted).await?.parse()
    }
}

#[derive(Deserialize)]
struct Number {
    number: u64,
}

/// The routes that serve [`Remote`], beside Hudi's marker routes.
pub(crate) fn routes(coordination: Arc<Coordination>) -> Router {
    type Shared = State<Arc<Coordination>>;
    let register = async |State(shared): Shared, Query(task): Query<Number>| {
        shared.register(task.number as usize).await.map(Json).map_err(ErrorResponse)
    };
    let admit = async |State(shared): Shared, Query(rows): Query<Number>| {
        shared.admit(rows.number as usize).await.map(Json).map_err(ErrorResponse)
    };
    let instant = async |State(shared): Shared, Query(checkpoint): Query<Number>| {
        shared.instant(checkpoint.number).await.map(Json).map_err(ErrorResponse)
    };
    let look_up = async |State(shared): Shared,
                         Json((group, instant)): Json<(GroupKey, InstantTime)>| {
        Json(shared.look_up(&group, instant).await)
    };
    let slice =
        async |State(shared): Shared, Json(group): Json<GroupKey>| Json(shared.slice(&group).await);
    let descends_from = async |State(shared): Shared, Json(stamp): Json<TableStamp>| {
        shared.descends_from(stamp).await.map(Json).map_err(ErrorResponse)
    };
    let pending_compaction = async |State(shared): Shared, Json(instant): Json<InstantTime>| {
        shared.pending_compaction(instant).await.map(Json).map_err(ErrorResponse)
    };
    let progress = async |State(shared): Shared, Query(asked): Query<Number>| {
        Json(shared.commit_progress(asked.number))
    };
    let evolve_schema = async |State(shared): Shared, Json(wanted): Json<SchemaMessage>| {
        let merged = wanted.parse().and_then(|wanted| shared.evolve_schema(&wanted));
        merged.map(|merged| Json(SchemaMessage::new(&merged))).map_err(ErrorResponse)
    };
    Router::new()
        .route(EVOLVE_SCHEMA, post(evolve_schema).layer(DefaultBodyLimit::disable()))
        .route(REGISTER, post(register))
        .route(ADMIT, post(admit))
        .route(BACKLOG, post(async |State(shared): Shared| Json(shared.signals.pushes_back())))
        .route(INSTANT, post(instant))
        .route(LOOK_UP, post(look_up))
        .route(SLICE, post(slice))
        .route(GROUPS, post(async |State(shared): Shared| Json(shared.groups().await)))
        .route(
            REFRESH,
            post(async |State(shared): Shared| {
                shared.refresh().await.map(Json).map_err(ErrorResponse)
            }),
        )
        .route(PENDING_COMPACTION, post(pending_compaction))
        .route(DESCENDS_FROM, post(descends_from))
        .route(COMMIT_PROGRESS, post(progress))
        .with_state(coordination)
}
