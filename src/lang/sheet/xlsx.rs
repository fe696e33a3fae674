//! Reads the cells of a workbook's first visible worksheet that has any.

use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use rustc_hash::FxHashSet;

use super::grid::Grid;
use super::{MAX_BYTES, SheetError, xlsx_cell};

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// Every row gets a worksheet's full width, so that none counts as too short.
const WIDTH: usize = 16_384;

pub(super) fn read(bytes: &[u8]) -> Result<Grid, SheetError> {
    if unpacked_size(bytes) > MAX_BYTES as u64 {
        return Err(SheetError::too_large("the workbook unpacks to more than 1 GiB"));
    }
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let sheets = workbook.sheets_metadata().to_vec();
    if sheets.is_empty() {
        return Err(unreadable(XlsxError::Unexpected("it has no worksheets")));
    }
    for sheet in
        sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet)
    {
        let grid = read_worksheet(&mut workbook, &sheet.name)?;
        if grid.len() > 0 {
            return Ok(grid);
        }
    }
    Ok(Grid::default())
}

/// calamine has no limit of its own, but never unpacks an entry past the size that the archive's directory states.
/// It is left to calamine to report an archive that can't be opened.
fn unpacked_size(bytes: &[u8]) -> u64 {
    let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(bytes)) else { return 0 };
    (0..archive.len()).filter_map(|index| Some(archive.by_index_raw(index).ok()?.size())).fold(0, u64::saturating_add)
}

fn unreadable(error: XlsxError) -> SheetError {
    SheetError::new(
        format!("the file is a zip archive, but no readable xlsx workbook ({error})"),
        "open it in a spreadsheet program and save it as .xlsx or CSV",
    )
}

fn read_worksheet(workbook: &mut Workbook, name: &str) -> Result<Grid, SheetError> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    let mut grid = Grid::default();
    let mut previous: Option<(u32, u32)> = None;
    let mut without_value = FxHashSet::default();
    while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(unreadable)? {
        let (row, column) = cell.get_position();
        if previous >= Some((row, column)) {
            return Err(unreadable(XlsxError::Unexpected("its cells are out of order")).at(line(row)));
        }
        if let Some((finished, _)) = previous.replace((row, column)).filter(|&(finished, _)| finished != row) {
            grid.end_row(line(finished), WIDTH);
        }
        if matches!(cell.get_value(), DataRef::Empty) {
            without_value.insert((row, column));
        }
        let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        let text = xlsx_cell::text(cell.get_value(), format.map_or("", |format| &format.format_code));
        grid.set_cell(column as usize, &text)?;
    }
    if let Some((row, _)) = previous {
        grid.end_row(line(row), WIDTH);
    }
    drop(cells);
    if !without_value.is_empty() {
        check_formulas(workbook, name, &without_value)?;
    }
    Ok(grid)
}

/// A program that writes a formula often saves no result with it, and the cell would pass for empty.
fn check_formulas(
    workbook: &mut Workbook,
    name: &str,
    without_value: &FxHashSet<(u32, u32)>,
) -> Result<(), SheetError> {
    let mut formulas = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    while let Some(formula) = formulas.next_formula().map_err(unreadable)? {
        let (row, column) = formula.get_position();
        if !formula.get_value().is_empty() && without_value.contains(&(row, column)) {
            return Err(SheetError::new(
                format!("the formula in column {} was saved without its result", column as usize + 1),
                "open the file in a spreadsheet program and save it again",
            )
            .at(line(row)));
        }
    }
    Ok(())
}

fn line(row: u32) -> usize {
    row as usize + 1
}
