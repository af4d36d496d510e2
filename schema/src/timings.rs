//! Timings that were taken elsewhere, and the reading of them from a CSV file.

use std::path::Path;

use csv::StringRecord;

use crate::sheet::{self, Sheet, is_blank};
use crate::{Diagnostic, Key, Params, Text, Value};

/// The most rows of timings in one file.
pub const MAX_ROWS: usize = 5_000_000;

/// One candidate on one key.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// The key.
    pub key: Key,
    /// The parameters, in the order of their names.
    pub params: Params,
    /// Its time, or the name of the reason why it has none.
    pub time: Result<f64, &'static str>,
}

/// What stands for the reason of a failure where a file gives none.
pub const FAILED: &str = "failed";

/// The rows of a file, with times in its own unit. Every other column that has a name is a parameter.
///
/// A field of the key whose cells are all words is a kind. A time that is empty, a word or not above 0 is a failure.
///
/// # Errors
/// If a column is missing, or a number cannot be read or could be read in two ways.
pub fn read_csv(path: &Path, key: &[Text], time: &str) -> Result<Vec<Row>, Diagnostic> {
    let sheet = Sheet::open(path, &Vec::from_iter(key.iter().map(Text::as_str).chain([time])))?;
    let (header, time_column) = (&sheet.header, sheet.places[key.len()]);
    let params =
        (0..header.len()).filter(|column| !sheet.places.contains(column) && !is_blank(&header[*column]));
    let mut params = Vec::from_iter(params.map(|column| (Text::from(header[column].trim()), column)));
    params.sort();
    if let Some(pair) = params.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(sheet.error(header, format!("two columns are called `{}`", pair[0].0), "rename one"));
    }
    let (mut marks, mut is_kind) = (Marks::default(), vec![true; key.len()]);
    for row in sheet.rows(MAX_ROWS) {
        let row = row?;
        marks.learn(cell(&row, time_column));
        is_kind.iter_mut().zip(&sheet.places).for_each(|(is_kind, &column)| {
            *is_kind &=
                cell(&row, column).contains(char::is_alphabetic) && sheet::size(cell(&row, column)).is_err()
        });
    }
    let mark = marks.decimal();

    let read = |row: StringRecord| {
        let unreadable = |column: usize, help| {
            sheet.error(
                &row,
                format!("`{}` in column `{}` is unclear", cell(&row, column), header[column].trim()),
                help,
            )
        };
        let field = |((name, &column), &is_kind): ((&Text, &usize), &bool)| {
            let size = || sheet.size(&row, column, name).map(|size| Value::Int(size.cast_signed()));
            Ok((name.clone(), if is_kind { Value::Word(cell(&row, column).into()) } else { size()? }))
        };
        let param = |(name, column): &(Text, usize)| {
            Ok((name.clone(), value(cell(&row, *column), mark).map_err(|help| unreadable(*column, help))?))
        };
        let time = match value(cell(&row, time_column), mark).map_err(|help| unreadable(time_column, help))? {
            Value::Word(word) if word.starts_with(|c: char| c.is_ascii_digit()) => {
                return Err(unreadable(time_column, "write the number alone"));
            }
            value => value.number().map(|number| number.to_f64()).filter(|&time| time > 0.0).ok_or(FAILED),
        };
        let key =
            key.iter().zip(&sheet.places).zip(&is_kind).map(field).collect::<Result<_, Diagnostic>>()?;
        Ok(Row { key, params: params.iter().map(param).collect::<Result<_, Diagnostic>>()?, time })
    };
    sheet.rows(MAX_ROWS).map(|row| read(row?)).collect()
}

fn cell(row: &StringRecord, column: usize) -> &str {
    row.get(column).unwrap_or("").trim()
}

/// What a file's times show of its decimal mark.
#[derive(Default)]
struct Marks {
    point: bool,
    comma: bool,
}

impl Marks {
    fn learn(&mut self, cell: &str) {
        let Some(last) = cell.rfind(['.', ',']).filter(|_| cell.starts_with(|c: char| c.is_ascii_digit()))
        else {
            return;
        };
        let (head, mark, tail) = (&cell[..last], &cell[last..=last], &cell[last + 1..]);
        let may_group = tail.len() == 3 && !head.starts_with('0') && (head.len() <= 3 || head.contains(mark));
        *(if mark == "." { &mut self.point } else { &mut self.comma }) |= !may_group;
    }

    /// None if commas could be either.
    fn decimal(&self) -> Option<char> {
        match (self.point, self.comma) {
            (true, false) => Some('.'),
            (false, true) => Some(','),
            _ => None,
        }
    }
}

/// A whole number, a float, a truth value or else a word.
fn value(cell: &str, decimal: Option<char>) -> Result<Value, &'static str> {
    let digits = cell.replace([' ', '\'', '\u{a0}', '\u{202f}'], "");
    let is_numeric = digits.contains(|c: char| c.is_ascii_digit())
        && digits.chars().all(|c| c.is_ascii_digit() || ".,+-eE".contains(c));
    let grouped = |mark: char| {
        digits.split(mark).skip(1).all(|group| group.split(['.', ',']).next().is_some_and(|it| it.len() == 3))
    };
    let plain = match decimal {
        _ if !is_numeric => String::new(),
        Some(',') if grouped('.') => digits.replace('.', "").replace(',', "."),
        Some('.') if grouped(',') => digits.replace(',', ""),
        None if digits.matches(',').count() == 1 => {
            return Err("its comma could mark thousands or decimals; write it with a point");
        }
        _ => digits,
    };
    Ok(match (plain.parse(), plain.parse::<f64>()) {
        (Ok(whole), _) => Value::Int(whole),
        (_, Ok(x)) if x.fract() == 0.0 && x.abs() < 1e15 => Value::Int(x as i64),
        (_, Ok(x)) if x.is_finite() => Value::Float(x),
        _ => cell.to_lowercase().parse().map_or_else(|_| Value::Word(unguarded(cell).into()), Value::Bool),
    })
}

const FORMULA_SIGNS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// A word as a cell that no spreadsheet takes for a formula.
pub fn guarded(word: &str) -> String {
    if word.starts_with(FORMULA_SIGNS) { format!("'{word}") } else { word.into() }
}

fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| rest.starts_with(FORMULA_SIGNS)).unwrap_or(cell)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let rows =
            read_csv(file.path(), &["m".into(), "type".into()], "time").map_err(|error| error.to_string())?;
        Ok(rows.iter().map(|row| format!("{} {} {:?}", row.key, row.params, row.time)).collect())
    }

    #[test]
    fn files_as_people_save_them_give_the_clean_result() {
        for text in [
            "m,type,tile,way,time\n1,f32,1024,=a,1234.5\n2,4bit,0.5,true,\n",
            "\u{feff}Run 7\r\n\r\n;M;Type;tile;way;TIME\r\n0;1;f32;1.024;'=a;1.234,50\r\n1;2;4bit;0,5;TRUE;NaN\r\n;;;;;\r\n",
            "way\ttile\tm\ttype\ttime\n=a\t1024.0\t1\tf32\t1,234.5\nTrue\t5E-01\t2\t4bit\tRuntimeFailedConfig",
        ] {
            assert_eq!(
                rows(text).unwrap(),
                [
                    "m=1 type=f32 tile=1024 way==a Ok(1234.5)",
                    "m=2 type=4bit tile=0.5 way=true Err(\"failed\")"
                ]
            );
        }
    }

    #[test]
    fn a_doubtful_cell_is_named_with_its_line() {
        for (text, expected) in [
            ("m;type;time\n1;a;1,234\n", ":2:1: `1,234` in column `time` is unclear"),
            ("m,type,time\n1,a,12 us\n", ":2:1: `12 us` in column `time` is unclear"),
            ("m,type,time\n1,a,1\nx,a,1\n", ":3:1: `x` in column `m` is not a size"),
            ("m,type,a,a,time\n", "two columns are called `a`"),
            ("m,type,us\n", "no row names all of the columns m,type,time"),
        ] {
            assert!(rows(text).unwrap_err().contains(expected), "{:?}", rows(text));
        }
    }
}
