//! Files whose last line may still be being written.

use std::fs::{File, OpenOptions};
use std::io::Write;

use super::Folder;
use super::positions::Table;

/// Adds to a file, which stays open for as long as the result lives.
fn append(folder: &Folder, name: &str, text: &str) -> File {
    let mut file = OpenOptions::new().create(true).append(true).open(folder.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

/// Returns the rows and the number of rejects of a run with dead letters.
fn load_leniently(table: &mut Table, folder: &Folder) -> (String, usize) {
    let mut inputs = folder.open("", "").unwrap();
    inputs.options.keeps_rejects = true;
    let loaded = table.run(inputs).unwrap().loaded;
    (loaded.rows().join(","), loaded.chunks.iter().filter(|it| it.rejection.is_some()).count())
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_open_for_writing_gives_only_its_whole_records_wherever_it_ends() {
    let texts = [
        ("csv", "id\r\n12\r\n\"345\"\r\n6789\r\n"),
        ("jsonl", "{\"id\":12}\n{\"id\":345}\n{\"id\":6789}\n"),
        ("json", "[{\"id\":12},\n {\n  \"id\":345\n },{\"id\":6789}]"),
    ];
    // Each file is one of the texts, cut at another byte.
    let mut cases = Vec::new();
    for (extension, text) in texts {
        for cut in 0..text.len() {
            let (folder, name) = (Folder::new(), format!("a.{extension}"));
            cases.push((append(&folder, &name, &text[..cut]), folder, &text[cut..]));
        }
    }
    for (mut file, folder, rest) in cases {
        let mut table = Table::append_only();
        let first = table.load(&folder);
        file.write_all(rest.as_bytes()).unwrap();
        let rows = format!("{first},{}", table.load(&folder));
        assert_eq!(rows.trim_matches(','), "12,345,6789", "before {rest:?}");
    }
}

#[test]
fn a_finished_file_needs_no_last_line_end() {
    let folder = Folder::new();
    folder.write("a.csv", "id\n1\n25");
    drop(append(&folder, "b.csv", "id\n3\n4"));
    let _open = append(&folder, "c.jsonl", r#"{"id":5}"#);
    assert_eq!(load_leniently(&mut Table::append_only(), &folder), ("1,25,3,4,5".into(), 0));
}

#[test]
fn a_log_that_ends_its_lines_is_waited_for_though_its_writer_has_closed_it() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.csv", "id\n1\n");
    table.load(&folder);
    for (more, rows) in [("2\n25", "2"), ("0", ""), ("0\n", "2500")] {
        drop(append(&folder, "a.csv", more));
        assert_eq!(table.load(&folder), rows);
    }
}

#[test]
fn half_an_object_is_no_dead_letter() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    for (more, rows) in [("{\"id\":1}\n{\"id\":12", "1"), ("34}\n{\"id\":5}", "1234,5")] {
        drop(append(&folder, "a.jsonl", more));
        assert_eq!(load_leniently(&mut table, &folder), (rows.into(), 0));
    }
}

#[test]
fn half_an_object_that_was_given_up_on_lands_when_it_is_completed() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.jsonl", "{\"id\":1}\n{\"id\":12");
    assert_eq!(load_leniently(&mut table, &folder), ("1".into(), 1));
    for (more, rows) in [("3", ""), ("4}\n{\"id\":5}\n", "1234,5")] {
        drop(append(&folder, "a.jsonl", more));
        assert_eq!(load_leniently(&mut table, &folder), (rows.into(), 0));
    }
}

#[test]
fn the_records_after_a_dead_letter_are_read_by_a_run_without_dead_letters() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    folder.write("a.jsonl", "{\"id\":1,\n");
    assert_eq!(load_leniently(&mut table, &folder), (String::new(), 1));
    folder.write("a.jsonl", "{\"id\":1,\n{\"id\":2}\n{\"id\":3}\n");
    assert_eq!(table.load(&folder), "2,3");
}

#[test]
fn a_line_that_has_grown_is_retracted_or_replaced_by_its_key() {
    for (mut table, retracted, rows) in
        [(Table::append_only(), 1, "2,23"), (Table::keyed(), 0, "1,23")]
    {
        let folder = Folder::new();
        folder.write("a.csv", "id\n1\n2");
        table.load(&folder);
        folder.write("a.csv", "id\n1\n23\n");
        let loaded = table.run(folder.open("", "").unwrap()).unwrap().loaded;
        assert_eq!(loaded.rows().join(","), rows);
        assert_eq!(loaded.chunks.iter().take_while(|it| it.is_retracted()).count(), retracted);
        assert_eq!(table.load(&folder), "");
    }
}

#[test]
fn a_key_that_was_loaded_cut_short_stops_the_run() {
    let (folder, mut table) = (Folder::new(), Table::keyed());
    table.how.deciding_columns = vec!["id".to_owned()];
    folder.write("a.csv", "id\n25");
    table.load(&folder);
    folder.write("a.csv", "id\n2500\n");
    assert!(table.refusal(&folder).contains("Delete that row"));
}

#[test]
fn an_overwrite_stops_at_an_unfinished_line() {
    let (folder, mut table) = (Folder::new(), Table::append_only());
    table.how.overwrites = true;
    drop(append(&folder, "a.jsonl", "{\"id\":1}\n{\"id\":2"));
    let mut inputs = folder.open("", "").unwrap();
    inputs.options.keeps_rejects = true;
    table.run(inputs).unwrap().loaded.assert_refused(&["line 2", "once it is finished"]);
}
