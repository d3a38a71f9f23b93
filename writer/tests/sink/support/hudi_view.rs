//! The files that Hudi's readers would take for a table, which they tell from names alone.

use std::collections::{BTreeMap, BTreeSet};

use weir_timeline::{
    Action, DataFileName, FileSystemView, InstantTime, MetaClient, RewritePlan, TableVersion,
};

use super::Lake;

impl Lake {
    /// Leaves out what a paused process has stored when its instant was over. No writer can keep
    /// that from Hudi once archival has passed the instant; `weir verify` finds it.
    pub(crate) async fn assert_hudi_sees_the_live_files(&self) {
        let meta_client = match MetaClient::open(self.context(self.store.clone())).await {
            Err(error) if error.kind() == weir_writer::ErrorKind::NotFound => return,
            meta_client => meta_client.unwrap(),
        };
        let (active, late) = (self.commits().await, self.late_files.lock().unwrap().clone());
        let mut committed =
            FileSystemView::archived_commits(meta_client.storage(), self.version, None, None)
                .await
                .unwrap();
        let live = || meta_client.view().slices().flat_map(|(_, _, slice)| slice.files());
        let mut replacing = Vec::new();
        for path in
            self.files(".replacecommit").await.iter().filter(|path| path.ends_with("commit"))
        {
            replacing.push(String::from_utf8_lossy(&self.get(path).await).into_owned());
        }

        let (mut bases, mut logs) = (BTreeMap::new(), Vec::new());
        for path in self.data_files().await {
            let name = DataFileName::parse(&path).unwrap();
            let (time, id) = (name.instant.to_string(), name.file_id.to_string());
            let is_valid =
                active.contains(&time) || active.first().is_some_and(|first| time < *first);
            let is_replaced =
                |commit: &String| commit.contains(&id) && !commit.contains(&format!("{id}_"));
            if !is_valid
                || replacing.iter().any(is_replaced)
                || late.contains(&path) && !meta_client.view().is_live(&path)
            {
                continue;
            }
            let completed = committed.entry(name.instant).or_insert(name.instant);
            if name.log_version.is_some() {
                // Version 6 goes by the instant in a log's name.
                logs.push((id, name.slice.map_or(*completed, |it| it.parse().unwrap()), path));
            } else if bases.get(&id).is_none_or(|(newest, _)| *newest < name.instant) {
                bases.insert(id, (name.instant, path));
            }
        }
        logs.retain(|(id, completed, _)| bases.get(id).is_none_or(|(base, _)| base <= completed));
        if self.version == TableVersion::Six {
            assert_slices_are_whole(&meta_client, &bases, &logs).await;
        }
        let seen = bases.values().map(|(_, path)| path).chain(logs.iter().map(|(.., path)| path));
        assert_eq!(
            seen.collect::<BTreeSet<_>>(),
            live().map(|file| &file.path).collect(),
            "Hudi's files, and weir's, under {:#?}",
            self.timeline("").await
        );
    }
}

/// Hudi 0.x reads only a group's last slice, and the one before it while their compaction is pending. Its
/// compaction reads only the logs that the plan lists.
async fn assert_slices_are_whole(
    meta_client: &MetaClient,
    bases: &BTreeMap<String, (InstantTime, String)>,
    logs: &[(String, InstantTime, String)],
) {
    let mut planned = BTreeMap::new();
    for plan in meta_client.timeline().pending().filter(|it| it.action == Action::Compaction) {
        for slice in RewritePlan::read(meta_client.storage(), plan).await.unwrap().outputs.concat()
        {
            let earlier = planned
                .insert(slice.file_id.to_string(), (plan.time, Vec::from_iter(slice.paths())));
            assert_eq!(earlier, None, "a group is in two plans");
        }
    }
    let mut places = BTreeSet::new();
    for (id, slice, path) in logs {
        let (base, _) = bases[id];
        match planned.get(id).filter(|(plan, _)| *plan > base) {
            Some((plan, _)) if plan == slice => {}
            Some((plan, listed)) => {
                assert!(*slice == base && listed.contains(path), "{plan} loses {path}")
            }
            None => assert_eq!(*slice, base, "{path} opens a slice without a base file"),
        }
        let name = DataFileName::parse(path).unwrap();
        places.insert((id, slice, name.log_version, name.instant));
    }
    for (one, next) in places.iter().zip(places.iter().skip(1)) {
        let is_in_order = (one.0, one.1) != (next.0, next.1) || one.2 < next.2 && one.3 <= next.3;
        assert!(
            is_in_order,
            "the number of a log does not rise with its instant: {one:?}, {next:?}"
        );
    }
}
