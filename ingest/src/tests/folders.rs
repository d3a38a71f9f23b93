//! Which files a folder has, in which order, and which columns their folders give.

use arrow::datatypes::DataType;

use super::columnar::{ids, parquet};
use super::{Folder, Loaded, numbers, table};

fn load(folder: &Folder, name: &str) -> Loaded {
    Loaded::new(folder.open(name, "").unwrap(), None, None)
}

#[test]
fn numbers_in_names_sort_as_numbers() {
    let folder = Folder::new();
    let names = [
        "2/a.csv",
        "10/a.csv",
        "app.csv.10.gz",
        "app.csv.9",
        "app.csv",
        "log.csv-20310304",
        "log.csv-20310305",
        "log.csv",
        "part-9.csv",
        "part-010.csv",
        "part-10.csv",
        "part-99999999999999999999998.csv",
        "part-100000000000000000000000.csv",
        "part-a.csv",
        "series.csv.1",
        "series.csv.2",
    ];
    for (place, name) in names.iter().enumerate() {
        folder.write(name, format!("id\n{place}\n"));
    }
    assert_eq!(load(&folder, "").rows(), numbers(0..names.len()));
}

#[test]
fn rotations_come_oldest_first_without_their_log_and_when_a_pattern_names_them() {
    let folder = Folder::new();
    folder.write("app.csv.2", "id\n0\n");
    std::fs::write(folder.path("app.csv.1"), "id\n1\n").unwrap();
    assert_eq!(load(&folder, "").rows(), numbers(0..2));

    folder.write("app.csv", "id\n2\n");
    let names = ["app.csv", "app.csv.1", "app.csv.2"];
    let args = names.map(|name| folder.path(name));
    let inputs = super::list(args, "").unwrap();
    assert_eq!(Loaded::new(inputs, None, None).rows(), numbers(0..3));
}

#[test]
fn tables_dead_letters_and_hidden_folders_are_left_out() {
    let folder = Folder::new();
    folder.write("a/b/rows.csv", "id\n1\n");
    for name in ["hudi/.hoodie/x", "hudi/p/a.csv", "delta/_delta_log/0.json", "delta/a.csv"] {
        folder.write(name, "id\n2\n");
    }
    for name in ["dead/1.dead.jsonl", "_temporary/0/a.csv", ".staging/a.csv"] {
        folder.write(name, "id\n2\n");
    }
    std::os::unix::fs::symlink(folder.path("a"), folder.path("a/b/loop")).unwrap();
    assert_eq!(load(&folder, "").rows(), ["1"]);
    for table in ["hudi", "delta"] {
        assert!(super::is_usage_error(folder.open(table, "").err().unwrap()));
    }
}

#[test]
fn hive_style_folders_give_columns() {
    let folder = Folder::new();
    folder
        .write("_day=2031-03-04/n=7/region=a%2Fb%3Dc+%C3%A9 100%/a.parquet", parquet(&[ids(0..2)]));
    folder.write("_day=2031-03-05/n=10/region=__HIVE_DEFAULT_PARTITION__/a.csv", "id\n2\n");
    folder.write("_day=2031-03-06/n=__HIVE_DEFAULT_PARTITION__/region=/more/a.jsonl", "{\"id\":3}");
    let loaded = load(&folder, "");
    assert_eq!(loaded.types(), ["id Int64", "_day Date32", "n Int64", "region Utf8"]);
    let first = ["0|2031-03-04|7|a/b=c+é 100%", "1|2031-03-04|7|a/b=c+é 100%"];
    assert_eq!(loaded.rows(), [first[0], first[1], "2|2031-03-05|10|~", "3|2031-03-06|~|"]);
}

#[test]
fn a_file_or_a_folder_that_is_named_has_the_columns_of_the_folders_just_above_it() {
    let folder = Folder::new();
    folder.write("run=5/export/region=eu/n=01/a.csv", "id\n1\n");
    for name in ["region=eu/n=01/a.csv", "region=eu/n=01/../n=01", "region=eu", ""] {
        let loaded = load(&folder, &format!("run=5/export/{name}"));
        assert_eq!(loaded.rows(), ["1|eu|01"], "{name}");
    }
}

#[test]
fn a_folder_s_value_takes_the_type_of_the_table_or_is_refused() {
    let folder = Folder::new();
    let schema = table(&[("id", DataType::Int64), ("month", DataType::Int32)]);
    folder.write("Month=01/a.csv", "id\n1\n");
    folder.write("Month=May/a.csv", "id\n2\n");
    let loaded = Loaded::new(folder.open("", "").unwrap(), Some(schema), None);
    assert_eq!(loaded.delivered(), ["1|1"]);
    loaded.assert_refused(&["Month=May/a.csv", "field `month`, which its folder gives", "`May`"]);
}

#[test]
fn a_file_that_has_the_column_too_must_agree_with_its_folder() {
    let folder = Folder::new();
    folder.write("region=eu/a.jsonl", "{\"id\":1,\"region\":\"eu\"}\n{\"id\":2}\n");
    assert_eq!(load(&folder, "").rows(), ["1|eu", "2|eu"]);
    folder.write("region=eu/b.csv", "id,region\n3,eu\n4,us\n");
    load(&folder, "").assert_refused(&["b.csv, line 3", "another value"]);
    assert_eq!(load(&folder, "region=eu").rows(), ["1|eu", "2|eu", "3|eu", "4|us"]);
}
