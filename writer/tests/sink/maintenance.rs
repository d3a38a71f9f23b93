//! The public API of maintenance, as a program uses it.

use weir_writer::ErrorKind;
use weir_writer::maintenance::{CompactRequest, Outcome};

use crate::support::rows::numbered;
use crate::support::{Kind, Lake, assert_fails};

#[tokio::test]
async fn a_program_compacts_cleans_and_verifies_on_a_task_of_its_own() {
    let lake = Lake::new(Kind::Mor);
    lake.commit(&numbered(0..8)).await;
    lake.commit(&numbered(4..12)).await;
    let table = lake.maintenance().option("clean.policy", "KEEP_LATEST_FILE_VERSIONS");
    let table = table.option("clean.retain_file_versions", 1);
    let program = async move {
        let (mut services, request) =
            (table.open().await?, CompactRequest::default().schedule(true));
        // Each group that has a log is read with its base file.
        let input = services.compact_dry_run(&request).await?.to_plan;
        assert_eq!(input.files, 2 * table.status().await?.log_files.files);
        assert_eq!(table.timeline().await?.len(), 2);

        let report = services.compact(&request).await?;
        assert!(matches!(report.plans[0].outcome, Outcome::Done { read, .. } if read == input));
        assert_eq!(report.clean.unwrap().deleted, input);
        assert_fails(services.cluster().await, ErrorKind::InvalidOptions, &["has a key"]);
        table.verify().await
    };
    let verified = tokio::spawn(program).await.unwrap().unwrap();
    assert_eq!((verified.faults, verified.rows), (vec![], 12));
}
