//! A sink in parts, and the timeline server between them.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use weir_writer::ErrorKind;
use weir_writer::arrow::array::Int64Array;
use weir_writer::parts::{Coordinator, Keyed, Report, Router, Task, Ticket};

use crate::support::rows::{after, batch, numbered, upsert, with_column};
use crate::support::store::{Call, Fault, once};
use crate::support::{KINDS, Kind, Lake, assert_fails, at, rest};

async fn open_task(
    lake: &Lake,
    coordinator: &Coordinator,
    number: usize,
) -> weir_writer::Result<Task> {
    let ticket = Ticket::from_bytes(&coordinator.ticket().to_bytes()).unwrap();
    Task::builder(&ticket, number).store(lake.store.clone()).open().await
}

#[tokio::test]
async fn parts_that_share_only_bytes_write_what_a_sink_writes() {
    for kind in KINDS {
        let lake = Lake::new(kind);
        let mut coordinator =
            lake.builder().option("write.rate.limit", 100_000).open_coordinator().await.unwrap();
        let mut router = Router::new(coordinator.ticket()).unwrap();
        let mut tasks = [
            open_task(&lake, &coordinator, 0).await.unwrap(),
            open_task(&lake, &coordinator, 1).await.unwrap(),
        ];
        let steps = [numbered(0..30), vec![upsert(3, 2, "new")], vec![], numbered(20..40)];
        let mut flushes = Vec::new();
        for changes in &steps {
            for keyed in router.route(&batch(changes)).unwrap() {
                tasks[keyed.task()]
                    .write(Keyed::from_bytes(&keyed.to_bytes().unwrap()).unwrap())
                    .await
                    .unwrap();
            }
            flushes.push(tasks.each_mut().map(Task::flush));
        }
        let mut handle = None;
        for (step, flush) in flushes.into_iter().enumerate() {
            let reports = futures::future::try_join_all(flush).await.unwrap();
            let reports =
                reports.iter().map(|report| Report::from_bytes(&report.to_bytes()).unwrap());
            handle = Some(coordinator.prepare(reports, at(step)).await.unwrap());
        }
        coordinator.commit(&handle.unwrap()).await.unwrap();
        futures::future::join_all(tasks.map(Task::close)).await;
        coordinator.close().await.unwrap();
        assert_eq!(lake.state().await, (after(kind, &steps.concat()), 3));
    }
}

#[tokio::test]
async fn a_checkpoint_that_could_lack_rows_is_refused() {
    let lake = Lake::new(Kind::Mor);
    let mut coordinator = lake.builder().open_coordinator().await.unwrap();
    let report = open_task(&lake, &coordinator, 0).await.unwrap().flush().await;
    assert_fails(
        coordinator.prepare(report, at(1)).await,
        ErrorKind::InvalidOptions,
        &["each of the 2 tasks"],
    );

    let coordinator = lake.builder().open_coordinator().await.unwrap();
    open_task(&lake, &coordinator, 1).await.unwrap().close().await;
    assert_fails(
        open_task(&lake, &coordinator, 1).await,
        ErrorKind::InvalidOptions,
        &["opened twice"],
    );
}

#[tokio::test]
async fn a_task_in_another_process_waits_at_the_stated_backlog_too() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..8)).await;
    lake.commit(&numbered(0..8)).await;
    let slow = lake.process(once(Fault::Delay(Duration::from_secs(2)), Call::writes_data));
    let builder = lake.with_services(&[("compaction.backlog.max_size", "0.001")]).store(slow);
    let coordinator = builder.open_coordinator().await.unwrap();
    while lake.files("MARKERS0").await.is_empty() {
        rest(10).await;
    }
    let keyed = Router::new(coordinator.ticket()).unwrap().route(&batch(&numbered(0..1)));
    let keyed = keyed.unwrap().remove(0);
    let mut task = open_task(&lake, &coordinator, keyed.task()).await.unwrap();
    task.write(keyed).await.unwrap();
    assert_eq!(lake.status().await.log_files.files, 0);
}

#[tokio::test]
async fn a_port_that_is_taken_leaves_the_owner_alone() {
    let lake = Lake::new(Kind::Append);
    let mut owner = lake.builder().open().await.unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = lake
        .builder()
        .option("hoodie.embed.timeline.server.port", taken.local_addr().unwrap().port());
    assert_fails(builder.open_coordinator().await, ErrorKind::InvalidOptions, &["cannot listen"]);
    owner.checkpoint(at(1)).await.unwrap();
}

#[tokio::test]
async fn the_timeline_server_stores_markers_and_refuses_all_else() {
    let lake = Lake::new(Kind::Mor);
    let coordinator = lake.builder().open_coordinator().await.unwrap();
    let ticket: serde_json::Value =
        serde_json::from_slice(&coordinator.ticket().to_bytes()).unwrap();
    let [url, token] = ["url", "token"].map(|field| ticket[1]["server"][field].as_str().unwrap());
    assert!(url.starts_with("http://127.0.0.1:") && !format!("{coordinator:?}").contains(token));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let call = async |route: &str, token: &str, folder: &str, name: &str| {
        let method = if route.ends_with("create") || route.ends_with("delete") {
            Method::POST
        } else {
            Method::GET
        };
        let request =
            client.request(method, format!("{url}/v1/hoodie/marker/{route}")).bearer_auth(token);
        let response =
            request.query(&[("markerdirpath", folder), ("markername", name)]).send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    };
    let folder = "memory://lake/t/.hoodie/.temp/20310101000000000";
    let name = "p 0/f-0_0-0-0_20310101000000000.parquet.marker.CREATE";

    for (token, folder, name, status) in [
        ("wrong", folder, name, StatusCode::UNAUTHORIZED),
        (
            token,
            "memory://lake/other/.hoodie/.temp/20310101000000000",
            name,
            StatusCode::BAD_REQUEST,
        ),
        (token, &format!("{folder}/../.."), name, StatusCode::BAD_REQUEST),
        (token, folder, &format!("../{name}"), StatusCode::BAD_REQUEST),
        (token, folder, &format!("a\n{name}"), StatusCode::BAD_REQUEST),
        (token, folder, &name.replace("2031", "2030"), StatusCode::BAD_REQUEST),
        (token, folder, &format!("{}{name}", "a".repeat(20_000)), StatusCode::URI_TOO_LONG),
    ] {
        assert_eq!(call("create", token, folder, name).await.0, status);
    }
    assert_eq!(lake.files("/.temp/").await, [""; 0]);

    assert_eq!(call("create", token, folder, name).await.1, "true");
    assert_eq!(lake.get(".hoodie/.temp/20310101000000000/MARKERS0").await, format!("{name}\n"));
    let listed = format!("[\"{name}\"]");
    for (route, reply) in [
        ("create", "false"),
        ("all", &listed),
        ("create-and-merge", &listed),
        ("append", "[]"),
        ("dir/exists", "true"),
        ("dir/delete", "true"),
        ("dir/exists", "false"),
    ] {
        assert_eq!(
            call(route, token, folder, name).await,
            (StatusCode::OK, reply.to_owned()),
            "{route}"
        );
    }
}

#[tokio::test]
async fn a_task_in_another_process_adds_a_column_to_a_wide_table() {
    let wide = |columns: usize| {
        let add = |rows, at| {
            with_column(rows, &format!("column_{at}"), Arc::new(Int64Array::from(vec![1])))
        };
        (0..columns).fold(batch(&numbered(0..1)), add)
    };
    let lake = Lake::new(Kind::Append);
    let builder = lake.builder().schema(wide(500).schema()).option("write.tasks", 1);
    let mut coordinator = builder.open_coordinator().await.unwrap();
    let mut task = open_task(&lake, &coordinator, 0).await.unwrap();

    for keyed in Router::new(coordinator.ticket()).unwrap().route(&wide(501)).unwrap() {
        task.write(Keyed::from_bytes(&keyed.to_bytes().unwrap()).unwrap()).await.unwrap();
    }
    let handle = coordinator.prepare([task.flush().await.unwrap()], at(1)).await.unwrap();
    coordinator.commit(&handle).await.unwrap();

    assert!(lake.table().open().await.unwrap().schema().index_of("column_500").is_ok());
}
