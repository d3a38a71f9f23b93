//! The files that Hudi's readers would take for a table, which they tell from names alone.

use std::collections::{BTreeMap, BTreeSet};

use weir_timeline::{DataFileName, FileSystemView, MetaClient};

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
            FileSystemView::archived_commits(meta_client.storage(), None, None).await.unwrap();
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
                logs.push((id, *completed, path));
            } else if bases.get(&id).is_none_or(|(newest, _)| *newest < name.instant) {
                bases.insert(id, (name.instant, path));
            }
        }
        logs.retain(|(id, completed, _)| bases.get(id).is_none_or(|(base, _)| base <= completed));
        let seen = bases.values().map(|(_, path)| path).chain(logs.iter().map(|(.., path)| path));
        assert_eq!(
            seen.collect::<BTreeSet<_>>(),
            live().map(|file| &file.path).collect(),
            "Hudi's files, and weir's, under {:#?}",
            self.files("/timeline/").await
        );
    }
}
