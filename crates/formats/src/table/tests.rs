use proptest::prelude::*;

use super::*;
use crate::damage::assert_read_or_refused;

const CLEAN: &str = "id\tside\trt\tok\n01\tizquierda é\t0.5\t1\n02\tright\tn/a\t0\n";

fn cleaned(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8(Table::parse(bytes.as_ref(), "t").unwrap().to_tsv()).unwrap()
}

fn refusal(text: &str, column: &str) -> String {
    Table::parse(text.as_bytes(), "t.csv").and_then(|table| table.numbers(column)).unwrap_err().to_string()
}

#[test]
fn exports_read_as_the_clean_file() {
    let excel = "Posner, sesión 1;;;\r\nid;side;rt;ok\r\n01;izquierda é;0,5;TRUE\r\n;;;\r\n02;right;;FALSE\r\n;;;\r\n";
    assert_eq!(cleaned(encoding_rs::WINDOWS_1252.encode(excel).0), CLEAN);
    let eprime = format!("\u{feff}Posner-1.edat2\r\n{}", CLEAN.replace('\n', "\r\n"));
    assert_eq!(cleaned(eprime.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), CLEAN);
    assert_eq!(cleaned("\u{feff}id,side,rt,ok,\n01,\"izquierda é\",[0.5],True,\n02,right,None,False,\n"), CLEAN);
    assert_eq!(cleaned("\r\rid, side, rt, ok\r01, izquierda é, 0.5, 1\rid,side,rt,ok\r02,right,NaN,0"), CLEAN);
    assert_eq!(cleaned("rt\n0,5\n1,25\n"), "rt\n0.5\n1.25\n");
    assert_eq!(cleaned("a,b\n1,2\n3,4\n"), "a\tb\n1\t2\n3\t4\n");
    assert_eq!(cleaned("a,b\n1,\"x;y\"\n3\n"), "a\tb\n1\tx;y\n3\tn/a\n");
}

fn workbook() -> Vec<u8> {
    let cell = |place: String, value: &str| match value {
        "" => String::new(),
        "TRUE" | "FALSE" => format!(r#"<c r="{place}" t="b"><v>{}</v></c>"#, u8::from(value == "TRUE")),
        "0.5" => format!(r#"<c r="{place}"><v>0.5</v></c>"#),
        _ => format!(r#"<c r="{place}" t="inlineStr"><is><t>{value}</t></is></c>"#),
    };
    let row = |(line, row): (u32, &str)| {
        let cells: String = ('B'..).zip(row.split(';')).map(|(x, value)| cell(format!("{x}{line}"), value)).collect();
        format!(r#"<row r="{line}">{cells}</row>"#)
    };
    let rows: String =
        (2..).zip(["Title", "id;side;rt;ok", "01;izquierda é;0.5;TRUE", "02;right;;FALSE"]).map(row).collect();
    let relation = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationships><Relationship Id="r1" Type="{kind}" Target="{target}"/></Relationships>"#)
    };
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in [
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="Trials" r:id="r1"/></sheets></workbook>"#.into()),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/sheet1.xml")),
        ("xl/worksheets/sheet1.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_workbook_reads_as_the_clean_file() {
    let bytes = workbook();
    assert_eq!(cleaned(&bytes), CLEAN);
    assert_eq!(Table::parse_sheet(&bytes, "t", Some("Trials")).unwrap().place(1), "t, line 5");
    assert!(Table::parse_sheet(&bytes, "t", Some("trial")).unwrap_err().to_string().contains("nearest is `Trials`"));
}

#[test]
fn damaged_tables_are_read_or_refused() {
    let excel = "Posner, sesión 1;;;\r\nid;side;rt;ok\r\n01;\"a;b\";0,5;TRUE\r\n;;;\r\n02;right;[1.5];FALSE\r\n";
    let eprime = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, sound) in [("csv", excel.into()), ("txt", eprime), ("xlsx", workbook())] {
        assert_read_or_refused(name, &sound, |bytes| {
            let table = Table::parse(&bytes, name)?;
            table.columns().for_each(|(_, column)| assert_eq!(column.levels().codes.len(), table.len()));
            table.numbers("rt").map(drop)
        });
    }
}

#[test]
fn words_stay_words() {
    let words = "word\tn\ntrue\t1\nNone\t2\ncat\t3\ndog\t4\n";
    assert_eq!(cleaned(words), words);
}

#[test]
fn faults_give_the_line() {
    for (text, words) in [
        ("title\r\n\r\na,b,c\r\n1,2,3\r\n\r\n1,x,3\r\n", "t.csv, line 6: `x` in column `b` is not a number"),
        ("a,b\n1,2\n1,2,5\n", "line 3: `5` lies beyond the header's 2 columns"),
        ("a,b\n1,\"2\n3,4\n5,6\n", "line 2: a quotation mark is never closed"),
        ("a,b,c\n1,2,3\n1,2", "line 3: the file ends after 2 of 3 cells"),
        ("a\tb\n1\t950\n1\t1,234\n", "line 3: `1,234` in column `b` is not a number"),
        ("a\tb\n0.5\t1,234\n", "line 2: `1,234` in column `b` is not a number"),
        ("a;b\n0,5;1.234\n", "line 2: `1.234` in column `b` could be thousands"),
        ("b,b\n1,2\n", "two columns"),
        ("a,bb\n1,2\n", "no column `b`; the nearest is `bb`"),
        ("\n\n", "is empty"),
        ("a\0b", "not a table"),
        ("PK\x03\x04", "not a readable workbook"),
    ] {
        assert!(refusal(text, "b").contains(words), "{}", refusal(text, "b"));
    }
}

#[test]
fn stacks_match_columns_by_name_and_keep_places() {
    let parts = [("a\tb\n1\t2\n", "one"), ("B\tc\n\n3\t4\n", "two")];
    let table = Table::stack(parts.map(|(text, file)| Table::parse(text.as_bytes(), file).unwrap()));
    assert_eq!(table.to_tsv(), b"a\tb\tc\n1\t2\tn/a\nn/a\t3\t4\n");
    assert_eq!(table.take(&[1]).place(0), "two, line 3");
}

#[test]
fn levels_sort_by_value_only_if_all_are_numbers() {
    let levels = Column::from_iter(["10", "2", "", "2.0"]).levels();
    assert_eq!((levels.names.join(" "), levels.codes), ("2 10".into(), vec![Some(1), Some(0), None, Some(0)]));
    assert_eq!(Column::from_iter(["10", "b", "2", "B"]).levels().names, ["10", "2", "B", "b"]);
}

#[test]
fn a_formula_stays_text_in_a_spreadsheet() {
    let written = Table::default().with("a", ["=1+1", "-2", "+"]).to_tsv();
    assert_eq!(written, b"a\n'=1+1\n-2\n+\n");
    assert_eq!(Table::parse(&written, "t").unwrap().column("a").unwrap().get(0), "=1+1");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn what_is_written_reads_back(rows in prop::collection::vec((any::<u64>(), "[x=][x\t\n\",;é]{0,5}x"), 0..9)) {
        let values: Vec<f64> = rows.iter().map(|(bits, _)| f64::from_bits(*bits)).collect();
        let table = Table::default().with("value", &values).with("text", rows.iter().map(|(_, text)| text));
        let read = Table::parse(&table.to_tsv(), "t").unwrap();
        prop_assert_eq!(read.column("text").unwrap(), table.column("text").unwrap());
        for (read, written) in read.numbers("value").unwrap().into_iter().zip(values) {
            prop_assert!(read == written || read.is_nan() && written.is_nan());
        }
    }

    #[test]
    fn any_text_is_read_or_refused(text in "[a1,;\t\"\n\r é]{0,40}") {
        if let Ok(table) = Table::parse(text.as_bytes(), "t") {
            prop_assert!(table.columns().all(|(_, column)| column.len() == table.lines().len()));
        }
    }
}
