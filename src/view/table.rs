//! Columns of text, lined up.

/// The first column is aligned left, the next `numbers` right, and the rest left.
pub fn lined_up(rows: &[Vec<String>], numbers: usize) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|it| console::measure_text_width(it)).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let cell = |(column, text): (usize, &String)| {
        let alignment =
            if (1..=numbers).contains(&column) { console::Alignment::Right } else { console::Alignment::Left };
        console::pad_str(text, widths[column], alignment, None).into_owned()
    };
    rows.iter()
        .map(|row| row.iter().enumerate().map(cell).collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n")
        .collect()
}

pub fn with_header(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>, numbers: usize) -> String {
    let header = header.iter().map(|title| (*title).to_owned()).collect();
    lined_up(&std::iter::once(header).chain(rows).collect::<Vec<_>>(), numbers)
}
