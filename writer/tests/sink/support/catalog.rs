//! A catalog that is always down. It is enough to make a table guard its base files.

use std::sync::LazyLock;

use tokio::net::TcpSocket;
use weir_writer::maintenance::MaintenanceBuilder;
use weir_writer::{ErrorKind, Result, SinkBuilder};

use super::Lake;
use super::rows::{Row, collect};

/// A port of this process on which nothing listens.
static CLOSED_PORT: LazyLock<TcpSocket> = LazyLock::new(|| {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
});

fn address() -> String {
    CLOSED_PORT.local_addr().unwrap().to_string()
}

fn options() -> [(&'static str, String); 4] {
    [
        ("hive_sync.enabled", "true".to_owned()),
        ("hive_sync.metastore.uris", format!("thrift://{}", address())),
        ("hive_sync.db", "lake".to_owned()),
        ("hive_sync.table", "t".to_owned()),
    ]
}

pub(crate) fn with_catalog(builder: SinkBuilder) -> SinkBuilder {
    options().into_iter().fold(builder, |builder, (key, value)| builder.option(key, value))
}

/// Passes on every error but those that say that the table is not registered.
pub(crate) fn unless_catalog_is_down<T>(outcome: Result<T>) -> Result<()> {
    let is_of_catalog =
        |text: String| text.contains(&address()) || text.contains("not in its catalog");
    match outcome {
        Err(error) if is_of_catalog(error.to_string()) => Ok(()),
        outcome => outcome.map(drop),
    }
}

impl Lake {
    pub(crate) fn maintenance_with_catalog(&self) -> MaintenanceBuilder {
        options().into_iter().fold(self.maintenance(), |it, (key, value)| it.option(key, value))
    }

    pub(crate) async fn base_rows(&self) -> Vec<Row> {
        match self.table().open().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            table => collect(table.unwrap().scan().read_optimized()).await,
        }
    }
}
