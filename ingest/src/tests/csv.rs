//! CSV as people save it.

use arrow::datatypes::DataType::{Int64, Utf8};

use super::{Folder, Loaded, MEMORY_BYTES, load, numbers, table};

fn csv(content: impl AsRef<[u8]>, flags: &str) -> Loaded {
    load("a.csv", content, flags, None)
}

#[test]
fn every_way_to_save_a_file_gives_the_same_rows() {
    for (content, flags) in [
        ("id,name,price\n1,Ann,2.5\n2,Bo,\n", ""),
        ("\u{feff}id,name,price\r\n1,Ann,2.5\r\n2,Bo,", ""),
        ("id,name,price\r1,Ann,2.5\r2,Bo,NA\r", ""),
        ("\n,,\nid,name,price\n\n1,Ann,2.5\n  \n2,Bo,\n,,\n\n", ""),
        ("id;name;price\n1;Ann;2,5\n2;Bo;\n", "--decimal-comma"),
        ("id\tname\tprice\n1\tAnn\t2.5\n2\tBo\t\n", ""),
        ("id:name:price\n1:Ann:2.5\n2:Bo:\n", "--delimiter :"),
        ("sep=^\nid^name^price\n1^Ann^2.5\n2^Bo^\n", ""),
        ("id,name,price,\n1,Ann,2.5,\n2,Bo,,,\n", ""),
        ("id,,name,price\n1,,Ann,2.5\n2,,Bo,\n", ""),
        ("id, name, price\n1, \"Ann\", 2.5\n2, Bo, \n", ""),
        ("\"id\",\"name\",\"price\"\n\"1\",\"Ann\",\"2.5\"\n\"2\",\"Bo\",\"\"\n", ""),
        ("A \"title\r\n\r\nid,name,price\r\n1,Ann,2.5\r\n2,Bo,\r\n", "--skip-lines 2"),
    ] {
        let loaded = csv(content, flags);
        assert_eq!(loaded.types(), ["id Int64", "name Utf8", "price Float64"], "{content:?}");
        assert_eq!(loaded.rows(), ["1|Ann|2.5", "2|Bo|~"], "{content:?}");
    }
}

#[test]
fn strings_are_kept_as_written() {
    let loaded =
        csv("id,s\n1,\"\"\n2,\n3,NA\n4, x \n5,\"a,\"\"b\"\"\r\nc\"\n6,5\" disk\n7,\"\"\"\"\n", "");
    assert_eq!(
        loaded.rows(),
        ["1|", "2|~", "3|NA", "4| x ", "5|a,\"b\"\r\nc", "6|5\" disk", "7|\""]
    );
    assert!(loaded.chunks[0].origin(5).ends_with("a.csv, line 8"));
}

#[test]
fn a_doubtful_file_is_refused_with_its_cause() {
    for (content, parts) in [
        ("Sales\n\nid,n\n1,2\n", &["line 3", "--skip-lines 2"][..]),
        ("Sales,,\nid,n,m\n1,2,3\n", &["line 2", "--skip-lines 1"]),
        ("Sales\nMay\nid;n\n1;2\n", &["line 3", "--skip-lines 2", "--delimiter"]),
        ("a;b,c\n1;2,5\n", &["line 1", "--delimiter"]),
        ("id,n\n1,2\n3\n", &["line 3, field `n`", "1 of the 2 fields"]),
        ("id,n\n1,2\n3,4,5\n", &["line 3", "field 3 holds `5`"]),
        ("id,n\n1,2\n3,\"x\n4,y\n", &["line 3", "never closed"]),
        ("id,n\n1,\"a\\\"b\"\n", &["line 2", "after its closing quote"]),
        ("id,n\n1,2\nid,n\n3,4\n", &["line 3", "header stands here again"]),
        ("id,n\n1,2\nTotal,2\n", &["line 3, field `id`", "totals"]),
        ("name,n\nAnn,2\nTotal,2\n", &["line 3, field `name`", "totals"]),
        ("id,s,n,x\n,,-,$\n1,a,2,3.5\n", &["line 2, field `n`", "units"]),
        ("1,Ann,Leeds,x\n2,Bo,Lyon,y\n", &["line 1", "--has-header"]),
        ("id;n\n1;2\n2;2,5\n", &["line 3, field `n`", "--decimal-comma"]),
        ("id,d\n1,01/02/2024\n", &["line 2, field `d`", "--date-order"]),
        ("a b,a-b\n1,2\n", &["`a b`", "`a-b`", "`a_b`"]),
        ("id,ID\n1,2\n", &["`id`", "`ID`", "letter case"]),
    ] {
        csv(content, "").assert_refused(parts);
    }
}

#[test]
fn other_encodings_are_refused() {
    csv(b"id,s\n1,a\n2,M\xFCller\n", "").assert_refused(&["line 3", "not UTF-8", "iconv"]);
    for text in ["\u{feff}id,s\n1,a\n", "id,s\n1,a\n"] {
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        csv(bytes, "").assert_refused(&["line 1", "not UTF-8"]);
    }
}

#[test]
fn headers_are_renamed_and_found_in_either_spelling() {
    let folder = Folder::new();
    folder.write("a.csv", ",Order Date,_hoodie_file_name,_hoodie_is_deleted\n0,x,f,true\n");
    let mut inputs = folder.open("a.csv", "").unwrap();
    let schema = Some(super::infer(&mut inputs).unwrap());
    let renamed = [("", "_"), ("Order Date", "Order_Date")].map(|(a, b)| (a.into(), b.into()));
    assert_eq!(inputs.infer_schema().unwrap().renamed, renamed);
    let loaded = Loaded::new(inputs, schema.clone(), None);
    assert_eq!(loaded.types(), ["_ Int64", "Order_Date Utf8"]);
    assert_eq!(loaded.rows(), ["0|x|true"]);

    assert_eq!(load("a.csv", "ORDER_DATE,_\ny,1", "", schema.clone()).rows(), ["1|y"]);
    load("a.csv", "_,Order Dat\n1,y", "", schema).assert_refused(&[
        "line 1",
        "no column `Order Dat`",
        "`Order_Date`",
    ]);
}

#[test]
fn neither_an_empty_file_nor_a_header_alone_has_a_schema() {
    assert_eq!(csv("", "").types(), [""; 0]);
    let folder = Folder::new();
    folder.write("a.csv", "a,b\n");
    assert!(folder.open("a.csv", "").unwrap().infer_schema().unwrap().fields.is_empty());
    assert_eq!(csv("land,2023\nfr,1\n", "--has-header").types(), ["land Utf8", "_2023 Int64"]);
}

#[test]
fn good_rows_come_before_the_error() {
    let content = format!("id\r\n{}\r\nx\r\n1\r\n", numbers(0..20_000).join("\r\n"));
    let loaded = load("a.csv", content, "", Some(table(&[("id", Int64)])));
    loaded.assert_refused(&["a.csv, line 20002, field `id`: `x` is not a number"]);
    assert_eq!(loaded.delivered(), numbers(0..20_000));
}

#[test]
fn limits_hold_exactly() {
    let header = |columns| {
        format!("c{}\n{}\n", numbers(0..columns).join(",c"), numbers(0..columns).join(","))
    };
    assert_eq!(csv(header(4096), "").types().len(), 4096);
    csv(header(4097), "").assert_refused(&["line 1", "4,096"]);

    let long = |bytes: usize| {
        let content = format!("s,n\na,1\n\"{}\",2\nb,3\n", "x".repeat(bytes - 4));
        load("a.csv", content, "", Some(table(&[("s", Utf8), ("n", Int64)])))
    };
    let lengths: Vec<_> = long(16 << 20).rows().iter().map(String::len).collect();
    assert_eq!(lengths, [3, (16 << 20) - 2, 3]);
    long((16 << 20) + 1).assert_refused(&["line 3", "16 MiB"]);
}

#[test]
fn sparse_wide_rows_make_small_chunks() {
    let names: Vec<_> = (0..1000).map(|index| format!("c{index}")).collect();
    let columns: Vec<_> = names.iter().map(|name| (name.as_str(), Int64)).collect();
    let content = format!("{}\n", names.join(",")) + &format!("1{}\n", ",".repeat(999)).repeat(500);
    let loaded = load("a.csv", content, "", Some(table(&columns)));
    assert_eq!(loaded.rows().len(), 500);
    for chunk in loaded.chunks {
        assert!(chunk.batch.get_array_memory_size() <= MEMORY_BYTES / 8);
    }
}

#[test]
fn random_strings_survive_quoting_and_block_boundaries() {
    let pieces = ["a", "é", ",", "\"", "\n", "\r\n", " ", ";", "long text without anything odd"];
    let (mut content, mut expected) = (String::from("id,s\n"), Vec::new());
    for id in 0..20_000_u64 {
        let random = xxhash_rust::xxh3::xxh3_64_with_seed(&id.to_le_bytes(), 7).to_le_bytes();
        let text: String = (random[1..][..usize::from(random[0] % 8)].iter())
            .map(|byte| pieces[usize::from(*byte) % pieces.len()])
            .collect();
        content += &format!("{id},\"{}\"\n", text.replace('"', "\"\""));
        expected.push(format!("{id}|{text}"));
    }
    assert_eq!(csv(content, "").rows(), expected);
}
