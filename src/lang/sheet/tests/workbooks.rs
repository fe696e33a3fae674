use bstr::ByteSlice;
use rust_xlsxwriter::{Format, Workbook, Worksheet};

use super::*;

fn workbook(fill: impl FnOnce(&mut Worksheet)) -> Vec<u8> {
    let mut workbook = Workbook::new();
    fill(workbook.add_worksheet());
    workbook.save_to_buffer().unwrap()
}

/// A workbook with cells that the writer can't make, in an uncompressed zip archive.
fn with_cells(cells: &str) -> Vec<u8> {
    let link = |kind: &str, target: &str| {
        let kind = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>"#)
    };
    let files = [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/s.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="s" r:id="a"/></sheets></workbook>"#.to_owned()),
        ("xl/worksheets/s.xml", format!("<worksheet><sheetData><row>{cells}</row></sheetData></worksheet>")),
    ];
    let (mut archive, mut directory) = (Vec::new(), Vec::new());
    let length = |bytes: &[u8]| (bytes.len() as u32).to_le_bytes();
    for (name, text) in &files {
        let (name, text) = (name.as_bytes(), text.as_bytes());
        let checksum = crc32fast::hash(text).to_le_bytes();
        let entry = [&[0; 10][..], &checksum, &length(text), &length(text), &length(name)].concat();
        directory.extend([&b"PK\x01\x02\0\0"[..], &entry, &[0; 10], &length(&archive), name].concat());
        archive.extend([&b"PK\x03\x04"[..], &entry, name, text].concat());
    }
    let count = [files.len() as u8, 0];
    let end = [&b"PK\x05\x06\0\0\0\0"[..], &count, &count, &length(&directory), &length(&archive), &[0; 2]].concat();
    [archive, directory, end].concat()
}

#[test]
fn cells_read_as_they_were_typed() {
    for (value, format, expected) in [
        (1.0, "General", "1"),
        (0.1 + 0.2, "General", "0.3"),
        (123_456_789_012.0, "General", "123456789012"),
        (5e-8, "0.00E+00", "5e-8"),
        (1234.567, "#,##0.0", "1234.567"),
        (1.0, "000", "001"),
        (1234.0, "000", "1234"),
        (7.0, "\"S\"00-00", "S00-07"),
        (45_352.0, "dd.mm.yyyy", "2024-03-01"),
        (45_352.5, "m/d/yy h:mm", "2024-03-01T12:00:00"),
        (0.75, "hh:mm", "18:00:00"),
        (1.5, "[h]:mm", "36:00:00"),
    ] {
        let bytes = workbook(|sheet| {
            sheet.write(0, 0, "x").unwrap();
            sheet.write_with_format(1, 0, value, &Format::new().set_num_format(format)).unwrap();
        });
        assert_eq!(table(bytes), format!("x / {expected}"));
    }
}

#[test]
fn the_table_is_found_below_a_title_on_the_first_visible_worksheet() {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_active(true);
    workbook.add_worksheet().set_hidden(true).write(0, 0, "hidden").unwrap();
    let sheet = workbook.add_worksheet();
    sheet.write(0, 0, "Samples").unwrap();
    sheet.write_row(2, 1, [" id ", "ok", "note"]).unwrap();
    sheet.write(3, 1, "001").unwrap().write(3, 2, true).unwrap();
    sheet.write_blank(4, 1, &Format::new().set_bold()).unwrap();
    sheet.write(5, 1, "s2").unwrap().write(5, 3, "a,b").unwrap();
    workbook.add_worksheet().write(0, 0, "notes").unwrap();
    let bytes = workbook.save_to_buffer().unwrap();
    assert_eq!(table(&bytes), "id|ok|note / 001|TRUE| / s2||a,b");
    assert_eq!(lines(&bytes), [4, 6]);
}

#[test]
fn unclear_or_broken_workbooks_are_refused() {
    let stray = workbook(|sheet| {
        sheet.write_row_matrix(0, 0, [["id", "n"], ["a", "b"]]).unwrap().write(1, 4, "check this").unwrap();
    });
    assert_refused(&stray, Some(2), "column 5");
    assert_refused(&stray[..stray.len() / 2], None, "no readable xlsx");
    assert_refused(workbook(|_| ()), None, "no header");

    assert_refused(with_cells(r#"<c r="A2"><f>1+1</f><v></v></c>"#), Some(2), "without its result");
    assert_refused(with_cells(r#"<c r="B2"><v>1</v></c><c r="A2"><v>1</v></c>"#), Some(2), "out of order");

    let mut huge = stray;
    let size = huge.rfind(b"PK\x01\x02").unwrap() + 24;
    huge[size..size + 4].copy_from_slice(&(2u32 << 30).to_le_bytes());
    assert_refused(huge, None, "unpacks to more");
}
