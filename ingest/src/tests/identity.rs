//! A file is known by its content, whatever happens to its name.

use weir_writer::Positions;
use xxhash_rust::xxh3::xxh3_64;

use super::columnar::{ids, parquet};
use super::positions::Table;
use super::{Folder, gzip, numbers};
use crate::source::files::resume::Mode;

fn csv(rows: std::ops::Range<usize>) -> String {
    format!("id\n{}\n", numbers(rows).join("\n"))
}

/// Returns the files that a run holds back, and the rows that it loads.
fn held_and_loaded(table: &mut Table, folder: &Folder) -> (String, String) {
    let run = table.run(folder.open("", "").unwrap()).unwrap();
    (run.held.join(","), run.loaded.rows().join(","))
}

#[test]
fn a_file_that_is_renamed_compressed_or_moved_is_loaded_once() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("in/a.csv", csv(0..2));
    folder.write("in/b.parquet", parquet(&[ids(2..4)]));
    assert_eq!(table.load(&folder), "0,1,2,3");
    folder.rename("in/a.csv", "in/a.done");
    assert_eq!(table.load(&folder), "");
    folder.rename("in", "elsewhere/in");
    assert_eq!(table.load(&folder), "");
    folder.remove("elsewhere/in/a.done");
    folder.remove("elsewhere/in/b.parquet");
    assert_eq!(table.load(&folder), "");
    folder.write("a.csv.gz", gzip(&csv(0..2)));
    folder.write("b.parquet.zst", zstd::encode_all(&parquet(&[ids(2..4)])[..], 1).unwrap());
    assert_eq!(table.load(&folder), "");
    assert_eq!(table.stored.len(), 2);

    // The new name is known, so a change under it is noticed.
    folder.write("a.csv.gz", gzip("id\n0\n7\n"));
    assert!(table.refusal(&folder).contains("a.csv.gz: the file has changed"));
}

#[test]
fn a_rotated_log_gives_each_row_once_and_in_order() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("app.csv", csv(0..2));
    assert_eq!(table.load(&folder), "0,1");

    // The log grows, and is rotated twice before the next run.
    folder.write("app.csv.2.gz", gzip(&csv(0..3)));
    folder.write("app.csv.1", csv(3..5));
    folder.write("app.csv", csv(5..6));
    assert_eq!(table.load(&folder), "2,3,4,5");

    folder.write("app.csv.2.gz", gzip(&csv(3..5)));
    folder.write("app.csv.1", csv(5..7));
    folder.write("app.csv", "");
    assert_eq!(table.load(&folder), "6");

    folder.write("app.csv", csv(7..8));
    assert_eq!(table.load(&folder), "7");
    folder.write("app_old.csv", csv(7..9));
    folder.write("app.csv", csv(9..10));
    assert_eq!(table.load(&folder), "8,9");

    // The oldest rotation was dropped, and is restored under yet another name.
    folder.write("restored.csv", csv(0..3));
    assert_eq!(table.load(&folder), "");
}

#[test]
fn a_log_that_is_named_alone_does_not_lose_the_end_of_its_rotation() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    let mut load = || table.run(folder.open("app.csv", "").unwrap()).map(|run| run.loaded.rows());
    folder.write("app.csv", csv(0..2));
    load().unwrap();
    folder.rename("app.csv", "app.csv.1");
    folder.write("app.csv", csv(2..3));
    assert_eq!(load().unwrap(), ["2"]);
    folder.write("app.csv.1", csv(2..4));
    folder.write("app.csv", csv(4..5));
    assert!(load().unwrap_err().to_string().contains("app.csv.1, whose last rows are not loaded"));
    assert_eq!(table.load(&folder), "3,4");
}

#[test]
fn a_copy_is_held_back_until_the_original_has_gone() {
    for mut table in [Table::append_only(), Table::keyed()] {
        let (folder, rows) = (Folder::new(), csv(0..30_000));
        folder.write("a.csv", &rows);
        table.load(&folder);
        let packed = gzip(&rows);
        for copy in [&packed[..packed.len() * 3 / 4], &rows.as_bytes()[..100_000], &packed] {
            folder.write("a.csv.gz", copy);
            assert_eq!(held_and_loaded(&mut table, &folder), ("a.csv.gz".into(), String::new()));
        }
        folder.write("b.csv", "id\n-1\n");
        assert_eq!(held_and_loaded(&mut table, &folder), ("a.csv.gz".into(), "-1".into()));
        // The copy is held even if the original is not an input.
        assert_eq!(table.run(folder.open("a.csv.gz", "").unwrap()).unwrap().held, ["a.csv.gz"]);
        folder.remove("a.csv");
        assert_eq!(table.load(&folder), "");
    }
}

#[test]
fn of_equal_new_files_one_is_loaded_and_a_replay_loads_the_other() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    for name in ["a.csv", "b.csv"] {
        folder.write(name, csv(0..2));
        folder.write(&format!("header-{name}"), "id\n");
        folder.write(&format!("empty-{name}"), "");
        folder.write(&format!("{name}.parquet"), parquet(&[ids(0..0)]));
    }
    assert_eq!(held_and_loaded(&mut table, &folder), ("b.csv".into(), "0,1".into()));
    assert_eq!(held_and_loaded(&mut table, &folder), ("b.csv".into(), String::new()));
    table.how.mode = Mode::Replay;
    assert_eq!(table.run(folder.open("b.csv", "").unwrap()).unwrap().loaded.rows(), ["0", "1"]);
    table.how.mode = Mode::Resume;
    assert_eq!(table.load(&folder), "");
    folder.rename("a.csv", "c.csv");
    folder.rename("b.csv", "d.csv");
    assert_eq!(table.load(&folder), "");
}

#[test]
fn a_file_that_only_begins_like_a_loaded_one_is_new() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.csv", csv(0..30_000));
    table.load(&folder);
    folder.remove("a.csv");
    folder.write("b.csv", csv(0..29_999) + "7\n8\n");
    assert_eq!(table.load(&folder).split(',').count(), 30_001);
}

#[test]
fn a_later_export_with_more_rows_is_loaded_only_where_rows_have_keys() {
    for (mut table, expected) in
        [(Table::keyed(), ("", "0,1,2")), (Table::append_only(), ("tuesday.csv", ""))]
    {
        let folder = Folder::new();
        folder.write("monday.csv", csv(0..2));
        table.load(&folder);
        folder.write("tuesday.csv", csv(0..3));
        assert_eq!(held_and_loaded(&mut table, &folder), (expected.0.into(), expected.1.into()));
    }
}

#[test]
fn a_file_that_is_changed_back_is_loaded_again() {
    let (folder, mut table) = (Folder::new(), Table::keyed());
    for id in ["1", "2", "1", "2"] {
        folder.write("state.csv", format!("id\n{id}\n"));
        assert_eq!(table.load(&folder), id);
    }
}

#[test]
fn equal_files_in_different_partitions_are_different_files() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("day=1/a.csv", csv(0..1));
    folder.write("day=2/a.csv", csv(0..1));
    assert_eq!(table.load(&folder), "0|1,0|2");
    folder.remove("day=1/a.csv");
    folder.write("day=3/a.csv", csv(0..1));
    folder.rename("day=2", "done/day=2");
    assert_eq!(table.load(&folder), "0|3");
}

#[test]
fn files_that_were_loaded_long_ago_are_known_and_take_no_room() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    for round in 0..12 {
        let files = round * 150..(round + 1) * 150;
        files.clone().for_each(|id| folder.write(&format!("{id}.csv"), csv(id..id + 1)));
        assert_eq!(table.load(&folder), numbers(files.clone()).join(","));
        files.filter(|id| *id != 3).for_each(|id| folder.remove(&format!("{id}.csv")));
        assert!(table.stored.len() <= 257);
    }
    folder.write("1.csv", csv(1..3));
    folder.write("700.csv.gz", gzip("id\n700\n-1\n"));
    folder.write("copy.csv", csv(3..4));
    assert_eq!(held_and_loaded(&mut table, &folder), ("copy.csv".into(), "2,-1".into()));
    // The name of an archived file is free once that file has moved.
    folder.remove("copy.csv");
    folder.write("700.csv", "id\n-2\n");
    assert_eq!(table.load(&folder), "-2");
    folder.write("5.csv", "id\n-3\n");
    assert!(table.refusal(&folder).contains("5.csv: the file has changed"));
}

/// Returns the position that format 1 stored for a whole file with this content.
fn released(folder: &Folder, name: &str, content: &[u8], rows: usize) -> (String, String) {
    let path = folder.path("").canonicalize().unwrap().join(name);
    let (bytes, hash) = (content.len(), xxh3_64(content));
    let position =
        format!(r#"{{"v":1,"rows":{rows},"bytes":{bytes},"xxh3":"{hash:016x}","whole":true}}"#);
    (format!("file:{}", path.display()), position)
}

#[test]
fn positions_of_format_1_know_their_files_in_the_table_and_in_the_archive() {
    for others in [0, 300] {
        let (folder, mut table) = (Folder::new(), Table::append_only());
        let packed = zstd::encode_all(&parquet(&[ids(6..7)])[..], 1).unwrap();
        table.stored = Positions::from([
            released(&folder, "gone.csv", csv(0..2).as_bytes(), 2),
            released(&folder, "app.csv", csv(2..4).as_bytes(), 2),
            released(&folder, "packed.parquet.zst", &packed, 1),
        ]);
        let other = |id| released(&folder, &format!("{id}.csv"), csv(id..id + 1).as_bytes(), 1);
        table.stored.extend((1000..1000 + others).map(other));
        folder.write("packed.parquet.zst", &packed);
        folder.write("app.csv.1", csv(2..5));
        folder.write("app.csv", csv(5..6));
        assert_eq!(table.load(&folder), "4,5");
        assert!(table.stored.len() < 10);

        folder.write("back.csv.gz", gzip(&csv(0..2)));
        folder.rename("packed.parquet.zst", "renamed.parquet.zst");
        assert_eq!(table.load(&folder), "");
    }
}

#[test]
fn a_job_of_format_1_that_left_subfolders_out_is_asked_once() {
    for (answer, expected) in [("skip", "1"), ("read", "1,2")] {
        let (folder, mut table) = (Folder::new(), Table::append_only());
        table.stored = Positions::from([released(&folder, "in/a.csv", csv(0..1).as_bytes(), 1)]);
        folder.write("in/a.csv", csv(0..1));
        folder.write("in/b.csv", csv(1..2));
        folder.write("in/old/c.csv", csv(2..3));
        let mut load = |name, flags: &str| {
            table.run(folder.open(name, flags).unwrap()).map(|run| run.loaded.rows().join(","))
        };
        assert!(super::text(load("in", "").unwrap_err()).contains("--subfolders skip"));
        assert_eq!(load("in", &format!("--subfolders {answer}")).unwrap(), expected);
        folder.rename("in", "moved");
        folder.write("moved/old/d.csv", csv(3..4));
        assert_eq!(load("moved", "").unwrap(), if answer == "read" { "3" } else { "" });
    }
}

#[test]
fn a_job_of_format_1_without_subfolders_is_never_asked() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    table.stored = Positions::from([released(&folder, "a.csv", csv(0..1).as_bytes(), 1)]);
    folder.write("b.csv", csv(1..2));
    assert_eq!(table.load(&folder), "1");
    folder.write("new/c.csv", csv(2..3));
    assert_eq!(table.load(&folder), "2");
}

/// Returns the rows that a run with these settings loads, or its error.
fn outcome(table: &mut Table, folder: &Folder, name: &str, flags: &str) -> Result<String, String> {
    let run = table.run(folder.open(name, flags).unwrap()).map_err(super::text)?;
    Ok(run.loaded.rows().join(","))
}

#[test]
fn a_file_that_repeats_one_that_has_gone_is_not_taken_for_it_without_a_sign() {
    const FIRST: &str = "a.csv.20310301";
    for (is_keyed, name, rows) in
        [(false, "3.csv", 2), (true, "a.csv.20310303", 1), (true, FIRST, 1)]
    {
        for (answer, first) in [("new", 0), ("moved", 1)] {
            let (folder, mut table) = (Folder::new(), Table::append_only());
            table.how.is_keyed = is_keyed;
            for (name, ids) in [(FIRST, 0..1), ("2.csv", 5..6)] {
                folder.write(name, csv(ids));
                table.load(&folder);
                folder.rename(name, &format!(".{name}"));
            }
            folder.write(name, csv(0..rows));
            assert!(table.refusal(&folder).contains("--same-content new"));
            let loaded = outcome(&mut table, &folder, "", &format!("--same-content {answer}"));
            assert_eq!(loaded.unwrap(), numbers(first..rows).join(","));
            assert_eq!(table.load(&folder), "");
        }
    }
}

#[test]
fn a_file_that_comes_back_with_its_time_is_the_same() {
    let (folder, mut table) = (Folder::new(), Table::keyed());
    let write = |name| {
        folder.write(name, csv(0..1));
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000);
        std::fs::File::open(folder.path(name)).unwrap().set_modified(time).unwrap();
    };
    write("a.csv");
    table.load(&folder);
    folder.remove("a.csv");
    folder.write("b.csv", csv(1..2));
    table.load(&folder);
    write("c.csv");
    assert_eq!(table.load(&folder), "");
}

#[test]
fn a_copy_of_the_start_of_a_file_is_held_however_far_that_is_loaded() {
    for mut table in [Table::append_only(), Table::keyed()] {
        let folder = Folder::new();
        folder.write("a.csv", csv(0..9));
        table.load(&folder);
        folder.write("b.csv", csv(0..2));
        assert_eq!(held_and_loaded(&mut table, &folder), ("b.csv".into(), String::new()));
    }
    let folder = Folder::new();
    folder.write("app.csv.1", csv(0..2));
    folder.write("app.csv", csv(0..3));
    assert_eq!(held_and_loaded(&mut Table::append_only(), &folder).0, "app.csv.1");
}

#[test]
fn a_log_that_is_named_alone_does_not_lose_a_whole_rotation() {
    for first in [csv(0..1), String::new()] {
        let (folder, mut table) = (Folder::new(), Table::keyed());
        std::fs::write(folder.path("app.csv"), &first).unwrap();
        outcome(&mut table, &folder, "app.csv", "").unwrap();
        folder.rename("app.csv", "app.csv.2");
        folder.write("app.csv.1", csv(1..2));
        let later = std::fs::metadata(folder.path("app.csv.2")).unwrap().modified().unwrap()
            + std::time::Duration::from_secs(1);
        std::fs::File::open(folder.path("app.csv.1")).unwrap().set_modified(later).unwrap();
        folder.write("app.csv", csv(2..3));
        let refusal = outcome(&mut table, &folder, "app.csv", "").unwrap_err();
        assert!(refusal.contains("app.csv.1, whose rows are not loaded"), "{refusal}");
        assert_eq!(table.load(&folder), "1,2");
    }
}

#[test]
fn a_log_that_is_rotated_to_a_name_with_a_date_does_not_lose_its_end() {
    let (folder, mut table) = (Folder::new(), Table::keyed());
    folder.write("app.csv", csv(0..1));
    table.load(&folder);
    folder.write("app_all.csv", csv(0..9));
    folder.write("app.csv", "id\n00\n");
    assert!(table.resume(&mut folder.open("app.csv", "").unwrap()).is_ok());
    folder.remove("app_all.csv");
    folder.write("app-20310304.csv", csv(0..2));
    folder.write("app.csv", csv(2..3));
    assert!(outcome(&mut table, &folder, "app.csv", "").unwrap_err().contains("whose last rows"));
    assert_eq!(table.load(&folder), "1,2");
}

#[test]
fn a_subfolder_that_cannot_be_listed_matters_only_if_it_is_read() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.csv", csv(0..1));
    folder.write("old/b.csv", csv(1..2));
    std::os::unix::fs::symlink("nowhere", folder.path("old/c.csv")).unwrap();
    assert!(table.refusal(&folder).contains("old/c.csv"));
    assert_eq!(outcome(&mut table, &folder, "", "--subfolders skip").unwrap(), "0");
    assert_eq!(table.load(&folder), "");
}
